-- The health of a DMTask, a DMSource or a DMCutover. Argo CD passes the resource as `obj`.
local status = obj.status or {}

-- The generation comes first: after an edit, the conditions still describe the spec before it.
if status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "the operator has not seen this spec yet" }
end

local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end
local ready, stalled = conditions.Ready or {}, conditions.Stalled or {}

if obj.metadata.deletionTimestamp then
  return { status = "Progressing", message = ready.message }
end
if stalled.status == "True" then
  return { status = "Degraded", message = stalled.message }
end
if (conditions.LateWrites or {}).status == "True" then
  return { status = "Degraded", message = conditions.LateWrites.message }
end
if ready.status ~= "True" then
  return { status = "Progressing", message = ready.message }
end
return { status = status.phase == "Paused" and "Suspended" or "Healthy", message = ready.message }
