-- Reads how much a namespace holds. It writes nothing, and its cost does not grow with that.
--
-- KEYS[1]  the namespace's `meta` key
-- ARGV[1]  the daemon's token for its term as leader
--
-- Returns {} if another daemon leads, or {sessions, holders, open incidents, events that the broker
-- has yet to take, snapshots to export, aborts held back, requests that wait for a person}

local NOTICED_MAX = 1000

local meta = KEYS[1]
local prefix = string.sub(meta, 1, -5)
local leader, seq, sent = unpack(redis.call('HMGET', meta, 'leader', 'seq', 'sent'))
if leader ~= ARGV[1] then return {} end

local function size(command, name) return redis.call(command, prefix .. name) end

-- A holder is in `heard`, `noticed` or `silence`, or in the first two if it beat again within a tick.
local holders = size('ZCARD', 'heard') + size('ZCARD', 'silence')
for _, id in ipairs(redis.call('SRANDMEMBER', prefix .. 'noticed', NOTICED_MAX)) do
  if not redis.call('ZSCORE', prefix .. 'heard', id) then holders = holders + 1 end
end

return {
  size('ZCARD', 'sessions'),
  holders,
  math.max(size('ZCARD', 'incidents') - size('LLEN', 'closed'), 0),
  math.max((tonumber(seq) or 0) - (tonumber(sent) or 0), 0) + size('ZCARD', 'refused'),
  size('ZCARD', 'export-order'),
  size('LLEN', 'held-back'),
  size('ZCARD', 'requests-pending'),
}
