-- Ends the lease of a holder whose process has died, so that the scan for silence reports it now.
-- It writes only what a holder writes. A holder that was judged silent already is not judged again.
--
-- KEYS[1]  the namespace's `meta` key
-- ARGV[1]  the holder's id
-- ARGV[2]  how it died, such as `was killed by SIGKILL`
-- ARGV[3]  the signal's name, or nothing
--
-- Returns the number of runs that it left open.

local prefix, id = string.sub(KEYS[1], 1, -5), ARGV[1]
local holder = prefix .. 'holder:' .. id
local stored = redis.call('HGET', holder, 'about')
if not stored then return 0 end

local about = cjson.decode(stored)
about.leaseMs, about.death = 0, ARGV[2]
if ARGV[3] ~= '' then about.signal = ARGV[3] end
redis.call('HSET', holder, 'leaseMs', 0, 'about', cjson.encode(about))
if ARGV[3] == 'SIGTERM' then redis.call('HSET', holder, 'stopping', 'now') end
redis.call('ZADD', prefix .. 'heard', redis.call('TIME')[1], id)
redis.call('ZREM', prefix .. 'silence', id)
local left_open, notice = redis.call('HLEN', prefix .. 'runs:' .. id), redis.call('HMGET', holder, 'ended', 'aborted')
for run in string.gmatch((notice[1] or '') .. ' ' .. (notice[2] or ''), '%w+') do
  left_open = left_open - redis.call('HEXISTS', prefix .. 'runs:' .. id, run)
end
return left_open
