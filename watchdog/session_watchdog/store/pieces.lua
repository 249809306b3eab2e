-- Reads snapshots a bounded piece at a time, so that a slow link can carry them. It writes nothing.
--
-- ARGV[1]  where to start in the first snapshot
-- ARGV[2]  the most bytes to return
-- ARGV[3], ...  the snapshots' ids
--
-- Returns {the bytes that are left of the first, {its piece, each whole snapshot that still fits}}
-- A snapshot that Redis does not have is nil.

local key, offset, room = string.sub(KEYS[1], 1, -5) .. 'snapshots', tonumber(ARGV[1]), tonumber(ARGV[2])
local first = redis.call('HGET', key, ARGV[3])
local pieces = {first and string.sub(first, offset + 1, offset + room)}
room = room - (first and math.max(#first - offset, 0) or 0)
if room < 0 then return {-room, pieces} end
for i = 4, #ARGV do
  local snapshot = redis.call('HGET', key, ARGV[i])
  room = room - (snapshot and #snapshot or 0)
  if room < 0 then break end
  pieces[#pieces + 1] = snapshot
end
return {0, pieces}
