-- Takes snapshots, whole or in pieces, apart from the beats. README.md describes it.
--
-- KEYS[1]  the namespace's `meta` key
-- ARGV[1]  the version of the protocol
-- ARGV[2]  the holder
-- ARGV[3], ...  for each piece: the snapshot's id, its size, the piece's offset, the piece, the report
--
-- Returns {how many of the snapshots Redis now has, the bytes that it holds of the next, 1 to wait}
--
-- A malformed call is an error and changes nothing. Any call may be repeated.

local VERSION = 1
local PIECES_MAX = 250
local TEXT_BYTES_MAX = 8 * 1024 * 1024
local REPORTS_MAX = 100000
local SNAPSHOT_BYTES_MAX = 128 * 1024 * 1024
local SNAPSHOTS_MAX = 20000

local function is_token(text) return text and #text <= 64 and string.find(text, '^[0-9A-Za-z]+$') end
local function is_size(text) return string.find(text, '^%d+$') and tonumber(text) <= TEXT_BYTES_MAX end

local function flaw()
  if ARGV[1] ~= tostring(VERSION) then return 'this script takes protocol version ' .. VERSION end
  if not is_token(ARGV[2]) then return 'the holder is not 1 to 64 letters and digits' end
  if #ARGV % 5 ~= 2 or #ARGV > 2 + 5 * PIECES_MAX then return 'it takes 5 arguments for each of up to ' .. PIECES_MAX .. ' pieces' end
  for i = 3, #ARGV, 5 do
    local id, size, offset, piece, report = unpack(ARGV, i, i + 4)
    if not (is_token(id) and is_size(size) and is_size(offset) and offset + #piece <= tonumber(size) and #report <= TEXT_BYTES_MAX) then
      return 'piece ' .. (i + 2) / 5 .. ' is not valid'
    end
  end
end
if flaw() then return redis.error_reply('BADCHUNK nothing was applied: ' .. flaw()) end

local meta = KEYS[1]
local prefix = string.sub(meta, 1, -5)
-- Pieces wait in the holder's own hash, so they go when it does.
local holder = prefix .. 'holder:' .. ARGV[2]
local about = redis.call('HGET', holder, 'about')
if not about or redis.call('XLEN', prefix .. 'reports') >= REPORTS_MAX then return {0, 0, 1} end

local state = redis.call('HMGET', holder, 'upload', 'uploaded')

local function take_pieces()
  local pieces = {}
  for number = 1, tonumber(redis.call('HGET', holder, 'pieces')) or 0 do
    pieces[number] = redis.call('HGET', holder, 'piece:' .. number) or ''
    redis.call('HDEL', holder, 'piece:' .. number)
  end
  redis.call('HDEL', holder, 'upload', 'uploaded', 'pieces')
  state = {}
  return table.concat(pieces)
end

-- Where Redis has a `maxmemory`, the daemon says how much may come before it has looked again.
local room = tonumber(redis.call('HGET', meta, 'snapshotRoom'))
local function claim_room(size)
  if room and room <= 0 then return false end
  if room then room = redis.call('HINCRBY', meta, 'snapshotRoom', 0 - size) end
  return true
end

local has_woken = false

-- As `keep_snapshot` in beat.lua, which must stand alone.
local function keep(id, snapshot, report)
  redis.call('HSET', prefix .. 'snapshots', id, snapshot)
  local count = redis.call('RPUSH', prefix .. 'snapshot-order', id)
  local bytes = redis.call('HINCRBY', meta, 'snapshotBytes', string.format('%d', #snapshot))
  while count > SNAPSHOTS_MAX or (bytes > SNAPSHOT_BYTES_MAX and count > 1) do
    local oldest = redis.call('LPOP', prefix .. 'snapshot-order')
    local size = redis.call('HSTRLEN', prefix .. 'snapshots', oldest)
    redis.call('HDEL', prefix .. 'snapshots', oldest)
    count, bytes = count - 1, redis.call('HINCRBY', meta, 'snapshotBytes', 0 - size)
  end
  if count == 1 then redis.call('HSET', meta, 'snapshotBytes', #snapshot) end
  redis.call('XADD', prefix .. 'reports', '*', 'holder', ARGV[2], 'v', ARGV[1], 'about', about, 'report', report)
  if not has_woken and redis.call('LLEN', prefix .. 'wake') == 0 then redis.call('RPUSH', prefix .. 'wake', 1) end
  has_woken = true
end

local done = 0
for i = 3, #ARGV, 5 do
  local id, size, offset, piece, report = ARGV[i], tonumber(ARGV[i + 1]), tonumber(ARGV[i + 2]), ARGV[i + 3], ARGV[i + 4]
  local held = state[1] and state[1] == id .. ' ' .. size and tonumber(state[2]) or 0
  if redis.call('HEXISTS', prefix .. 'snapshots', id) == 1 then
    if held > 0 then take_pieces() end
  elseif offset ~= held then
    return {done, held, 0}
  elseif held == 0 and not claim_room(size) then
    return {done, 0, 1}
  elseif held + #piece == size then
    keep(id, held > 0 and take_pieces() .. piece or piece, report)
  else
    if held == 0 and state[1] then take_pieces() end
    -- A full Redis refuses a script only at its first write, and only if that can take memory. An
    -- upload that has begun must finish, since only then can it be exported and give its room back.
    if held > 0 then redis.call('HDEL', holder, 'uploaded') end
    local number = redis.call('HINCRBY', holder, 'pieces', 1)
    redis.call('HSET', holder, 'upload', id .. ' ' .. size, 'uploaded', held + #piece, 'piece:' .. number, piece)
    return {done, held + #piece, 0}
  end
  done = done + 1
end
return {done, 0, 0}
