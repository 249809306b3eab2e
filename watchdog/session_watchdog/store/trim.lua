-- Fits the history to Redis's `maxmemory`, a bounded part at a time, and says how much may be uploaded.
-- What is exported and delivered gives way first. Anything else that goes is counted, and announced.
--
-- ARGV[2]  1 if the broker has taken no event for a while
--
-- Returns {'not_leader'}, or {'ok', maxmemory, how many things went, how many of them were undelivered
--                          events, the last event that the broker has taken, the last event}

local SNAPSHOTS_SHARE, EVENTS_SHARE, INCIDENTS_SHARE, REQUESTS_SHARE, FREE_SHARE = 1 / 4, 1 / 8, 1 / 8, 1 / 8, 1 / 5
local FREE_BYTES_MAX = 64 * 1024 * 1024
-- Typical sizes. If things are larger, the check of free memory trims them instead.
local EVENT_BYTES, INCIDENT_BYTES, HOLDER_BYTES = 1024, 3072, 512
-- The latest are still being read, and would free next to nothing.
local SNAPSHOT_BYTES_KEPT, ITEMS_KEPT = 1024 * 1024, 200
local BATCH = 250

if not leads() then return {'not_leader'} end
local function counter(name) return tonumber(redis.call('HGET', meta, name)) or 0 end
local function figure(info, name) return tonumber(string.match(info, '\n' .. name .. ':(%d+)')) or 0 end

local memory, sent = redis.call('INFO', 'memory'), counter('sent')
local most = figure(memory, 'maxmemory')
if most == 0 then
  redis.call('HDEL', meta, 'snapshotRoom')
  return {'ok', 0, 0, 0, sent, counter('seq')}
end
local free = most - figure(memory, 'used_memory') + figure(memory, 'mem_not_counted_for_evict')
-- A Redis that is also a cache is always nearly full, and makes room by itself.
local is_cache = not string.find(memory, 'maxmemory_policy:noeviction') and figure(redis.call('INFO', 'stats'), 'evicted_keys') > 0
local reserve = math.min(most * FREE_SHARE, FREE_BYTES_MAX)
local events, gone, lost = prefix .. 'events', 0, 0

local function is_short()
  if is_cache then return is_full end
  return free < reserve
end
local function freed(bytes) free, gone = free + bytes, gone + 1 end
local function seq_of(entry) return tonumber(string.match(entry[1], '%d+')) end

local function trim_snapshots()
  local order, snapshots = prefix .. 'snapshot-order', prefix .. 'snapshots'
  -- The latest may still have their reports among the unread, and so not yet be in `exports`.
  local count = math.min(redis.call('LLEN', order) - math.max(redis.call('XLEN', prefix .. 'reports'), 1), BATCH)
  local bytes = counter('snapshotBytes')
  for _, id in ipairs(count > 0 and redis.call('LRANGE', order, 0, count - 1) or {}) do
    if bytes <= SNAPSHOT_BYTES_KEPT or not (is_short() or bytes > most * SNAPSHOTS_SHARE)
        or redis.call('HEXISTS', prefix .. 'exports', id) == 1 then return end
    local size = #(redis.call('HGET', snapshots, id) or '')
    redis.call('HDEL', snapshots, id)
    redis.call('LPOP', order)
    bytes = redis.call('HINCRBY', meta, 'snapshotBytes', 0 - size)
    freed(size)
  end
end

local function trim_delivered_events()
  local count = redis.call('XLEN', events)
  local function is_over() return count > ITEMS_KEPT and (is_short() or count * EVENT_BYTES > most * EVENTS_SHARE) end
  if not is_over() then return end
  -- Refused events stay where they are, so the search goes on from behind them.
  local after = redis.call('EXISTS', prefix .. 'refused') == 1 and counter('trimmed') or 0
  -- `serve --notify` must have saved them too, if it runs in this term.
  local notify = redis.pcall('HMGET', prefix .. 'notify', 'term', 'seq')
  local notified = notify[1] == token and tonumber(notify[2]) or sent
  for _, entry in ipairs(redis.call('XRANGE', events, after + 1, math.min(sent, notified, math.max(counter('seq') - ITEMS_KEPT, 0)), 'COUNT', BATCH) or {}) do
    if not is_over() then break end
    after = seq_of(entry)
    if not redis.call('ZSCORE', prefix .. 'refused', after) then
      count = count - redis.call('XDEL', events, entry[1])
      freed(#(entry[2][2] or ''))
    end
  end
  redis.call('HSET', meta, 'trimmed', after)
end

local function trim_incidents()
  local closed, first = prefix .. 'closed', redis.call('XRANGE', events, '-', '+', 'COUNT', 1)[1]
  -- Its events have been delivered, or their loss has been counted.
  local told, count = math.max(sent, first and seq_of(first) - 1 or 0), redis.call('LLEN', closed)
  for _ = 1, BATCH do
    if count <= ITEMS_KEPT or not (is_short() or count * INCIDENT_BYTES > most * INCIDENTS_SHARE) then return end
    local id = redis.call('LRANGE', closed, 0, 0)[1]
    local facts = redis.pcall('HMGET', prefix .. 'incident:' .. id, 'closedSeq', 'base')
    if (tonumber(facts[1]) or 0) > told then return end
    forget_oldest_incidents(1)
    count = count - 1
    freed(INCIDENT_BYTES / 2 + #(facts[2] or ''))
  end
end

local function trim_requests()
  local settled, bytes = prefix .. 'requests-settled', counter('requestBytes')
  local count = math.min(redis.call('ZCARD', settled) - ITEMS_KEPT, BATCH)
  local function is_over() return is_short() or bytes > most * REQUESTS_SHARE end
  -- An answer that its agent has yet to hear stays.
  for _, id in ipairs(count > 0 and is_over() and redis.call('ZRANGE', settled, 0, count - 1) or {}) do
    local facts = redis.pcall('HMGET', prefix .. 'request:' .. id, 'outcome', 'heard', 'bytes')
    if is_over() and (facts[1] == 'expired' or facts[2]) then
      local size = tonumber(facts[3]) or 0
      redis.call('DEL', prefix .. 'request:' .. id)
      redis.call('ZREM', settled, id)
      bytes = redis.call('HINCRBY', meta, 'requestBytes', 0 - size)
      freed(size)
    end
  end
end

-- Processes that came and went while no daemon ran. In a full Redis no scan for silence clears them.
local function trim_idle_holders()
  for _, id in ipairs(redis.call('ZRANDMEMBER', prefix .. 'heard', BATCH) or {}) do
    if redis.call('EXISTS', prefix .. 'runs:' .. id, prefix .. 'open:' .. id) == 0 then
      redis.call('DEL', prefix .. 'holder:' .. id, prefix .. 'inbox:' .. id, prefix .. 'bell:' .. id)
      redis.call('ZREM', prefix .. 'heard', id)
      freed(HOLDER_BYTES)
    end
  end
end

-- As a last resort drop undelivered alerts, so that hangs are still freed. The relay counts the
-- refused ones.
local function trim_undelivered_events(up_to)
  local count = redis.call('XLEN', events) - ITEMS_KEPT
  local oldest = count > 0 and redis.call('XRANGE', events, '-', up_to, 'COUNT', math.min(count, BATCH)) or {}
  -- If other data fills Redis, dropping these would not help.
  if not oldest[1] or free + count * math.max(#(oldest[1][2][2] or ''), EVENT_BYTES) < 0 then return end
  for _, entry in ipairs(oldest) do
    redis.call('XDEL', events, entry[1])
    freed(#(entry[2][2] or ''))
    if seq_of(entry) > sent then lost = lost + 1 end
  end
  if lost > 0 then redis.call('HINCRBY', meta, 'eventsDropped', lost) end
end

trim_snapshots()
trim_delivered_events()
trim_incidents()
trim_requests()
local is_nearly_full = is_full or not is_cache and free < reserve / 4
if is_nearly_full and redis.call('ZCARD', prefix .. 'heard') > BATCH then trim_idle_holders() end
local is_exporting = redis.call('EXISTS', prefix .. 'exports') == 1
if gone == 0 and not is_exporting and is_nearly_full then
  trim_undelivered_events(ARGV[2] == '1' and '+' or sent)
end

local room = most * SNAPSHOTS_SHARE * 1.5 - counter('snapshotBytes')
if not is_cache then room = math.min(room, is_exporting and free < reserve / 2 and 0 or free / 4) end
-- However little memory is free, allow one snapshot at a time.
if not is_exporting and redis.call('XLEN', prefix .. 'reports') == 0 then room = math.max(room, 1) end
redis.call('HSET', meta, 'snapshotRoom', string.format('%d', math.max(room, 0)))
return {'ok', most, gone, lost, sent, counter('seq')}
