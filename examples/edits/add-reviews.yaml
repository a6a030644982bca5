# Adds a table to the running task, which copies its rows and then keeps it in sync:
#   kubectl patch dmtask shop --type=json --patch-file=examples/edits/add-reviews.yaml
- op: add
  path: /spec/tables/-
  value:
    from: {schema: shop, table: reviews}
    sources: [shard-2]
