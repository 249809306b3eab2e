-- Keeps an entry of the event log that cannot be published. Repeating the call adds nothing.
--
-- KEYS[1]  the namespace's `meta` key
-- ARGV[1]  the entry's number, a space, and the start of its text
-- ARGV[2]  how many to keep

local key = string.sub(KEYS[1], 1, -5) .. 'set-aside'
if redis.call('LPOS', key, ARGV[1]) then return 'ok' end
if redis.call('RPUSH', key, ARGV[1]) > tonumber(ARGV[2]) then redis.call('LPOP', key) end
return 'ok'
