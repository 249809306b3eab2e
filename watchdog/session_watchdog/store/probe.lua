-- Tries INFO and a write, on the server that holds the namespace. It leaves nothing behind.
--
-- Returns {INFO text or nil, why not, why a write fails or nil, {v, seq, sent}}

local meta = KEYS[1]
local key = string.sub(meta, 1, -5) .. 'meta-doctor'

local function problem(reply)
  return type(reply) == 'table' and reply.err or false
end

local server, memory = redis.pcall('INFO', 'server'), redis.pcall('INFO', 'memory')
local no_info = problem(server) or problem(memory)
local no_write = problem(redis.pcall('HSET', key, 'probe', 1)) or problem(redis.pcall('HDEL', key, 'probe'))
local function field(name) return redis.call('HGET', meta, name) end
return {not no_info and server .. memory, no_info, no_write, {field('v'), field('seq'), field('sent')}}
