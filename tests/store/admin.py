"""What an etcd's administrator does, through its JSON gateway."""

import json
import urllib.request

from dm_operator.store.client import Put


def call(server, path, **body):
    request = urllib.request.Request(f"{server.url}/v3/{path}", json.dumps(body).encode())
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)


async def put(client, key, value=b"", lease=0):
    return (await client.transact([], [Put(key=key, value=value, lease=lease)])).revision
