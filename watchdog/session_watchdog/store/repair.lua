-- Prepended to lead.lua and tick.lua.
--
-- One shared key of the wrong type, or a counter that is no number, would fail every script for
-- ever. Such a key is renamed to `broken:<name>` and kept for a week; such a counter starts anew.

local BROKEN_KEPT_SECONDS = 7 * 24 * 3600
local SHARED_KEYS = {
  'meta', 'hash', 'heard', 'zset', 'noticed', 'set', 'silence', 'zset', 'due', 'set', 'wake', 'list',
  'sessions', 'zset', 'ended', 'zset', 'waits', 'hash', 'warned', 'zset', 'reports', 'stream',
  'events', 'stream', 'incidents', 'zset', 'closed', 'list', 'held-back', 'list', 'exports', 'hash',
  'export-order', 'zset', 'snapshots', 'hash', 'snapshot-order', 'list', 'refused', 'zset',
  'requests-pending', 'zset', 'requests-due', 'zset', 'requests-settled', 'zset', 'histograms', 'zset',
  'alert-silences', 'hash', 'notify', 'hash',
}
local COUNTERS = {
  'clock', 'seq', 'sent', 'incidents', 'waitsVersion', 'snapshotBytes', 'requestBytes', 'forgotAt',
  'eventsDropped', 'reportsDropped', 'holdersDropped', 'keysDropped', 'fullTicks', 'snapshotRoom', 'trimmed',
}

-- Returns the names of the keys and counters that it repaired.
local function repair()
  local repaired, version = {}, redis.pcall('HGET', meta, 'v')
  -- A later version of the protocol may use other types.
  if (tonumber(version) or VERSION) ~= VERSION then return repaired end
  for i = 1, #SHARED_KEYS, 2 do
    local name = SHARED_KEYS[i]
    local found = redis.call('TYPE', prefix .. name).ok
    if found ~= 'none' and found ~= SHARED_KEYS[i + 1] then
      redis.call('RENAME', prefix .. name, prefix .. 'broken:' .. name)
      redis.call('EXPIRE', prefix .. 'broken:' .. name, BROKEN_KEPT_SECONDS)
      repaired[#repaired + 1] = name
    end
  end
  for i, value in ipairs(redis.call('HMGET', meta, unpack(COUNTERS))) do
    if value and value ~= '0' and not (#value <= 15 and string.find(value, '^%-?[1-9]%d*$')) then
      -- Without a leader, the next claim rebuilds what it can.
      redis.call('HDEL', meta, COUNTERS[i], 'leader')
      repaired[#repaired + 1] = 'meta ' .. COUNTERS[i]
    end
  end
  if #repaired > 0 then redis.call('HINCRBY', meta, 'keysDropped', #repaired) end
  return repaired
end
