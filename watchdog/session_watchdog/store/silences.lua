-- Lists, adds or removes silences, after clearing away those that have ended. Their time is Redis's,
-- so that it does not matter whose clock is wrong. Each is stored as `<end> <start> <JSON>`.
--
-- ARGV[2]  'list'; or 'add', id, milliseconds, JSON, the most silences; or 'remove', id
--
-- Returns {the time, {id, record, ...}}: all of them, or the one that was added or removed, if it was

local key, action, id, now = prefix .. 'alert-silences', ARGV[2], ARGV[3], wall_ms()
local stored, found = read('HGETALL', key) or {}, {}
for i = 1, #stored, 2 do
  if silence_end(stored[i + 1]) <= now then
    redis.call('HDEL', key, stored[i])
  elseif action == 'list' or stored[i] == id then
    found[#found + 1] = stored[i]
    found[#found + 1] = stored[i + 1]
  end
end

if action == 'add' and not found[1] and redis.call('HLEN', key) < tonumber(ARGV[6]) then
  found = {id, string.format('%d %d ', now + ARGV[4], now) .. ARGV[5]}
  redis.call('HSET', key, id, found[2])
elseif action == 'remove' then
  redis.call('HDEL', key, id)
end
-- Tells the leader to read them again. It is no counter, which could repeat after Redis lost data.
if action ~= 'list' and found[1] then redis.call('HSET', meta, 'silencesVersion', action .. ' ' .. id) end
return {now, found}
