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

-- Joins texts into a few strings, since the client pays for each element of a reply. Byte 255 parts
-- them, and a text that holds it, which is no UTF-8, comes in a list of its own. What is missing is ''.
local function packed(texts)
  local JOINED_BYTES_MAX = 8000  -- Past the size of its buffer, Lua copies a string many times over.
  local parts, first, size = {}, 1, 0
  local function join_before(i)
    if i > first then parts[#parts + 1] = table.concat(texts, '\255', first, i - 1) end
    first, size = i, 0
  end
  for i = 1, #texts do
    local text = texts[i] or ''
    texts[i] = text
    if size + #text >= JOINED_BYTES_MAX then join_before(i) end
    if string.find(text, '\255', 1, true) then
      join_before(i)
      parts[#parts + 1], first = {text}, i + 1
    else
      size = size + #text + 1
    end
  end
  join_before(#texts + 1)
  return parts
end

-- Within `in_batch`, writes to one key wait and become one call, and counters are stored at the end.
-- A key that is given to `write` must be read through `call`, which sends what waits first.
local batch

local function flush(key)
  local words = batch.waiting[key]
  if not words then return end
  batch.waiting[key] = nil
  local ok, problem = pcall(function()
    local reply = redis.call(unpack(words))
    if words.after then words.after(key, reply, #words - 2) end
  end)
  if not ok then batch.on_failure(key, problem) end
end

local function call(command, key, ...)
  if batch then flush(key) end
  return redis.call(command, key, ...)
end

-- `after` gets the key, the reply, and how many arguments the call had.
local function write(command, key, first, second, after)
  if not batch then
    local reply = redis.call(command, key, unpack({first, second}))
    return after and after(key, reply, second and 2 or 1)
  end
  local words = batch.waiting[key]
  if not words or words[1] ~= command then
    flush(key)
    words = {command, key, after = after}
    batch.waiting[key], batch.keys[#batch.keys + 1] = words, key
  end
  local size = #words
  words[size + 1], words[size + 2] = first, second
end

-- Adds to one of the counters in `meta`, and returns it.
local function add_to(name, amount)
  if not batch then return redis.call('HINCRBY', meta, name, amount) end
  batch.counts[name] = (batch.counts[name] or redis.call('HINCRBY', meta, name, '0')) + amount
  return batch.counts[name]
end

-- `work` must not raise. A write that fails goes to `on_failure`, and holds up no other key's.
local function in_batch(work, on_failure)
  batch = {waiting = {}, keys = {}, counts = {}, on_failure = on_failure}
  work()
  for name, count in pairs(batch.counts) do redis.call('HSET', meta, name, string.format('%d', count)) end
  for _, key in ipairs(batch.keys) do flush(key) end
  batch = nil
end

-- Call it before each field is added to a hash. It asks Redis again only when the room may be used up.
local room_in = {}
local function is_hash_full(key, most)
  if (room_in[key] or 0) <= 0 then room_in[key] = most - call('HLEN', key) end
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

-- Redis is slow to turn a number into text.
local EVENTS_MAX_TEXT = tostring(EVENTS_MAX)

-- `head` and `base` are JSON objects, joined as text: cjson would turn an empty list into an object.
local function append_event(id, head, base, silence_id)
  if silence_id then head = '{"silencedBy":"' .. silence_id .. '",' .. string.sub(head, 2) end
  local seq, events = add_to('seq', 1), prefix .. 'events'
  local number = string.format('%d', seq)
  local event = '{"schemaVersion":1,"id":"' .. id .. '","epoch":"' .. meta_field('epoch') .. '","seq":' .. number
    .. ',' .. string.sub(head, 2, -2) .. ',' .. string.sub(base, 2)
  local drops_unsent = seq > EVENTS_MAX and seq - EVENTS_MAX > (tonumber(meta_field('sent')) or 0)
    and redis.call('XLEN', events) >= EVENTS_MAX
  redis.call('XADD', events, 'MAXLEN', EVENTS_MAX_TEXT, number .. '-0', 'event', event)
  if drops_unsent then redis.call('HINCRBY', meta, 'eventsDropped', 1) end
end

local function forget_oldest_incidents(count)
  for _, id in ipairs(call('LPOP', prefix .. 'closed', count)) do
    redis.call('DEL', prefix .. 'incident:' .. id)
    write('ZREM', prefix .. 'incidents', id)
  end
end

local function bound_closed(_, length, added)
  if length > CLOSED_INCIDENTS_MAX then forget_oldest_incidents(math.min(length - CLOSED_INCIDENTS_MAX, added)) end
end

-- Call it just after the final event, of this type and head, is appended.
local function close_incident(id, holder, type, head)
  redis.call('HSET', prefix .. 'incident:' .. id, 'event:' .. type, head, 'outcome', type,
    'closedSeq', string.format('%d', add_to('seq', 0)))
  write('HDEL', prefix .. 'open:' .. holder, id)
  write('RPUSH', prefix .. 'closed', id, nil, bound_closed)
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
  call('HDEL', prefix .. 'open:' .. holder, id)
  local base = redis.call('TYPE', incident).ok == 'hash' and redis.call('HGET', incident, 'base')
  if not base then return nil end
  append_event(id .. '.' .. type, heads[type], base, silence_of_incident(incident))
  close_incident(id, holder, type, heads[type])
  return type
end

local function bound_bell(bell, length)
  if length > BELL_MAX then redis.call('LPOP', bell, length - BELL_MAX) end
end

local function send_command(holder, id, command)
  if not has_holder(holder) then return end
  local inbox = prefix .. 'inbox:' .. holder
  if is_hash_full(inbox, INBOX_MAX) then redis.call('HDEL', inbox, call('HRANDFIELD', inbox)) end
  write('HSET', inbox, id, command)
  write('RPUSH', prefix .. 'bell:' .. holder, command, nil, bound_bell)
end

-- Sends the abort that the cap has held back longest, unless its incident has ended.
-- Returns how many it sent, or nil if none was waiting.
local function release_oldest()
  local entry = redis.call('LPOP', prefix .. 'held-back')
  if not entry then return nil end
  local ok, is_sent = pcall(function()
    local held = cjson.decode(entry)
    if call('HEXISTS', prefix .. 'open:' .. held.holder, held.incident) == 0 then return false end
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
