-- Stands in front of each of the daemon's scripts.
--
-- KEYS[1]  the namespace's `meta` key
-- ARGV[1]  the daemon's token for its term as leader

local VERSION = 1
local EVENTS_MAX = 100000
local CLOSED_INCIDENTS_MAX = 20000
local BELL_MAX = 20000

local meta, token = KEYS[1], ARGV[1]
local prefix = string.sub(meta, 1, -5)

-- New after a restart or a failover, either of which may have lost writes.
local function server_id()
  return string.match(redis.call('INFO', 'server'), 'run_id:(%x+)')
end

local function leads()
  local stored = redis.call('HMGET', meta, 'leader', 'server')
  if stored[1] ~= token or stored[2] ~= server_id() then return false end
  -- A full Redis refuses a script only at its first write, and only if that write can take memory.
  redis.call('HSET', meta, 'leader', token)
  return true
end

local function watch_clock()
  return tonumber(redis.call('HGET', meta, 'clock')) or 0
end

-- `head` and `base` are JSON objects, joined as text: cjson would turn an empty list into an object.
local function append_event(id, head, base)
  local seq = redis.call('HINCRBY', meta, 'seq', 1)
  local event = string.format('{"schemaVersion":1,"id":"%s","epoch":"%s","seq":%d,', id,
    redis.call('HGET', meta, 'epoch'), seq) .. string.sub(head, 2, -2) .. ',' .. string.sub(base, 2)
  redis.call('XADD', prefix .. 'events', 'MAXLEN', EVENTS_MAX, string.format('%d-0', seq), 'event', event)
  if seq > EVENTS_MAX and seq - EVENTS_MAX > (tonumber(redis.call('HGET', meta, 'sent')) or 0) then
    redis.call('HINCRBY', meta, 'eventsDropped', 1)
  end
end

local function close_incident(id, type)
  local incident = prefix .. 'incident:' .. id
  redis.call('HSET', incident, 'outcome', type)
  redis.call('HDEL', prefix .. 'open:' .. redis.call('HGET', incident, 'holder'), id)
  if redis.call('RPUSH', prefix .. 'closed', id) > CLOSED_INCIDENTS_MAX then
    local oldest = redis.call('LPOP', prefix .. 'closed')
    redis.call('DEL', prefix .. 'incident:' .. oldest)
    redis.call('ZREM', prefix .. 'incidents', oldest)
  end
end

local function send_command(holder, id, command)
  if redis.call('EXISTS', prefix .. 'holder:' .. holder) == 0 then return end
  redis.call('HSET', prefix .. 'inbox:' .. holder, id, command)
  if redis.call('RPUSH', prefix .. 'bell:' .. holder, command) > BELL_MAX then
    redis.call('LPOP', prefix .. 'bell:' .. holder)
  end
end

local function is_silent(holder)
  local deadline = redis.call('ZSCORE', prefix .. 'silence', holder)
  return deadline and tonumber(deadline) <= watch_clock()
end
