-- Prepended to each of the daemon's scripts.
--
-- KEYS[1]  the namespace's `meta` key
-- ARGV[1]  the daemon's token for its term as leader

local VERSION = 1
local EVENTS_MAX = 100000
local CLOSED_INCIDENTS_MAX = 20000
local BELL_MAX = 20000
local INBOX_MAX = 250000
local LEASE_MS_MAX = 24 * 3600 * 1000

local meta, token = KEYS[1], ARGV[1]
local prefix = string.sub(meta, 1, -5)

-- New after a restart or a failover, either of which may have lost writes.
local function server_id()
  return string.match(redis.call('INFO', 'server'), 'run_id:(%x+)')
end

-- A full Redis refuses a script only at its first write, and only if that write can take memory. The
-- daemon must work on, since it is by exporting and delivering that it makes room.
local function write_even_if_full() redis.call('HDEL', meta, '') end

local is_full = false

local function leads()
  local stored = redis.call('HMGET', meta, 'leader', 'server')
  if stored[1] ~= token or stored[2] ~= server_id() then return false end
  is_full = type(redis.pcall('HSET', meta, 'leader', token)) == 'table'
  if is_full then
    write_even_if_full()
    redis.call('HSET', meta, 'leader', token)  -- If it was refused for another cause, this says which.
  end
  return true
end

local function watch_clock()
  return tonumber(redis.call('HGET', meta, 'clock')) or 0
end

local function wall_ms()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Reads once for each run of a script. Only for what the script does not change after reading it.
local function once(read)
  local known = {}
  return function(name)
    if known[name] == nil then known[name] = read(name) end
    return known[name]
  end
end
local meta_field = once(function(name) return redis.call('HGET', meta, name) end)
local has_holder = once(function(id) return redis.call('EXISTS', prefix .. 'holder:' .. id) == 1 end)

-- Call it before each field is added to a hash. It asks Redis again only when the room may be used up.
local room_in = {}
local function is_hash_full(key, most)
  if (room_in[key] or 0) <= 0 then room_in[key] = most - redis.call('HLEN', key) end
  room_in[key] = room_in[key] - 1
  return room_in[key] < 0
end

-- When an operator's silence ends. See `silences.lua`.
local function silence_end(record)
  return type(record) == 'string' and tonumber(string.match(record, '^(%d+) %d+ ') or 0) or 0
end
local is_in_force = once(function(id) return silence_end(redis.pcall('HGET', prefix .. 'alert-silences', id)) > wall_ms() end)

-- `silence` is cleared when it ends, and `silenced` stays for the history.
local function mark_silenced(incident, silence)
  redis.call('HSET', incident, 'silence', silence.id, 'silenced', silence.note)
end

local function silence_of_incident(incident)
  local id = meta_field('silencesVersion') and redis.call('HGET', incident, 'silence')
  return id and string.find(id, '^%w+$') and is_in_force(id) and id
end

-- `head` and `base` are JSON objects, joined as text: cjson would turn an empty list into an object.
local function append_event(id, head, base, silence_id)
  if silence_id then head = '{"silencedBy":"' .. silence_id .. '",' .. string.sub(head, 2) end
  local seq = redis.call('HINCRBY', meta, 'seq', 1)
  local event = string.format('{"schemaVersion":1,"id":"%s","epoch":"%s","seq":%d,', id,
    meta_field('epoch'), seq) .. string.sub(head, 2, -2) .. ',' .. string.sub(base, 2)
  local is_at_bound = seq > EVENTS_MAX and redis.call('XLEN', prefix .. 'events') >= EVENTS_MAX
  redis.call('XADD', prefix .. 'events', 'MAXLEN', EVENTS_MAX, string.format('%d-0', seq), 'event', event)
  if is_at_bound and seq - EVENTS_MAX > (tonumber(meta_field('sent')) or 0) then
    redis.call('HINCRBY', meta, 'eventsDropped', 1)
  end
end

local function forget_oldest_incident()
  local oldest = redis.call('LPOP', prefix .. 'closed')
  redis.call('DEL', prefix .. 'incident:' .. oldest)
  redis.call('ZREM', prefix .. 'incidents', oldest)
end

local function close_incident(id, type)
  local incident = prefix .. 'incident:' .. id
  redis.call('HSET', incident, 'outcome', type, 'closedSeq', redis.call('HGET', meta, 'seq') or 0)
  redis.call('HDEL', prefix .. 'open:' .. (redis.call('HGET', incident, 'holder') or ''), id)
  if redis.call('RPUSH', prefix .. 'closed', id) > CLOSED_INCIDENTS_MAX then forget_oldest_incident() end
end

local function remove_run(holder, run)
  local run_id = holder .. '-' .. run
  pcall(function()
    local record = redis.call('HGET', prefix .. 'runs:' .. holder, run)
    if record then redis.call('ZREM', prefix .. 'sessions', cjson.decode(record).id .. '\255' .. run_id) end
  end)
  redis.call('HDEL', prefix .. 'runs:' .. holder, run)
  redis.call('ZREM', prefix .. 'leases:' .. holder, run)
  if redis.call('HDEL', prefix .. 'waits', run_id) == 1 then redis.call('HINCRBY', meta, 'waitsVersion', 1) end
end

-- The runs whose blocks an abort has ended, by the holder's last notice. See `ended.lua`.
local aborted_runs = once(function(holder)
  local runs, text = {}, redis.pcall('HGET', prefix .. 'holder:' .. holder, 'aborted')
  for run in string.gmatch(type(text) == 'string' and text or '', '%w+') do runs[run] = true end
  return runs
end)

-- Ends an incident that its holder never will. `heads` has the head of each possible event.
-- Returns the type of the event, if it appended one.
local function give_up(holder, id, run, heads)
  local incident = prefix .. 'incident:' .. id
  local type = redis.call('HEXISTS', prefix .. 'runs:' .. holder, run) == 1 and 'session_lost' or 'session_ended'
  if aborted_runs(holder)[run] then type = 'session_aborted' end
  redis.call('HDEL', prefix .. 'open:' .. holder, id)
  local base = redis.call('TYPE', incident).ok == 'hash' and redis.call('HGET', incident, 'base')
  if not base then return nil end
  append_event(id .. '.' .. type, heads[type], base, silence_of_incident(incident))
  redis.call('HSET', incident, 'event:' .. type, heads[type])
  close_incident(id, type)
  return type
end

local function send_command(holder, id, command)
  if not has_holder(holder) then return end
  local inbox = prefix .. 'inbox:' .. holder
  if is_hash_full(inbox, INBOX_MAX) then redis.call('HDEL', inbox, redis.call('HRANDFIELD', inbox)) end
  redis.call('HSET', inbox, id, command)
  if redis.call('RPUSH', prefix .. 'bell:' .. holder, command) > BELL_MAX then
    redis.call('LPOP', prefix .. 'bell:' .. holder)
  end
end

-- Sends the abort that the cap has held back longest, unless its incident has ended.
-- Returns how many it sent, or nil if none was waiting.
local function release_oldest()
  local entry = redis.call('LPOP', prefix .. 'held-back')
  if not entry then return nil end
  local ok, is_sent = pcall(function()
    local held = cjson.decode(entry)
    if redis.call('HEXISTS', prefix .. 'open:' .. held.holder, held.incident) == 0 then return false end
    send_command(held.holder, held.id, held.body)
    return true
  end)
  return ok and is_sent and 1 or 0
end

local function lease_of(holder)
  local lease = tonumber(redis.pcall('HGET', prefix .. 'holder:' .. holder, 'leaseMs')) or 0
  return lease >= 0 and lease <= LEASE_MS_MAX and lease or 0
end

local function is_silent(holder)
  local deadline = redis.call('ZSCORE', prefix .. 'silence', holder)
  return deadline and tonumber(deadline) <= watch_clock()
end
