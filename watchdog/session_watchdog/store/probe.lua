-- Tries what the daemon's and the agents' scripts need, on the server that holds the namespace.
-- It leaves nothing behind, and touches no key that they use.
--
-- Returns {INFO text or nil, why not, why a write fails or nil, {v, seq, sent}}

local meta = KEYS[1]
local key = string.sub(meta, 1, -5) .. 'doctor'

local function problem(reply)
  return type(reply) == 'table' and reply.err or false
end

local server, memory = redis.pcall('INFO', 'server'), redis.pcall('INFO', 'memory')
local no_info = problem(server) or problem(memory)
local no_write = problem(redis.pcall('HSET', key, 'probe', 1)) or problem(redis.pcall('HDEL', key, 'probe'))
return {not no_info and server .. memory, no_info, no_write, redis.call('HMGET', meta, 'v', 'seq', 'sent')}
