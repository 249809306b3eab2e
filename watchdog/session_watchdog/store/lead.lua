-- Takes the lead of the namespace if it is free, and starts a new epoch if Redis may have forgotten.
--
-- ARGV[2]  JSON: {former, stalled: {leader, clock, fullTicks}?, known: {epoch, clock}?, epoch, head, base}
--          `former` is this daemon's last token, `stalled` a leader that it saw stand still,
--          `known` what it last read here, and `head` and `base` are a `history_lost` event.
--
-- Returns {'leading' | 'standby', epoch, watch clock, leader, fullTicks}, or {'unsupported', version}

local LOST_AFTER_LEASES = 10

local claim = cjson.decode(ARGV[2])
repair()
local version, leader, epoch, server = unpack(redis.call('HMGET', meta, 'v', 'leader', 'epoch', 'server'))
if version and tonumber(version) ~= VERSION then return {'unsupported', version} end
local clock = watch_clock()
local function is_word(text) return text and string.find(text, '^[0-9A-Za-z]+$') end
if not is_word(epoch) then epoch = nil end
if not (epoch and is_word(leader)) then leader = nil end

local forgot
if epoch then
  forgot = server ~= server_id() or (claim.known and claim.known.epoch == epoch and claim.known.clock > clock)
else
  forgot = claim.known ~= nil
end
local full_ticks = tonumber(redis.call('HGET', meta, 'fullTicks')) or 0
local stalled = claim.stalled and claim.stalled.leader == leader and claim.stalled.clock == clock
  and claim.stalled.fullTicks == full_ticks
if leader and leader ~= token and leader ~= claim.former and not stalled and not forgot then
  return {'standby', epoch, clock, leader, full_ticks}
end

if forgot or not epoch then epoch = claim.epoch end
write_even_if_full()
redis.call('HSET', meta, 'v', VERSION, 'leader', token, 'epoch', epoch, 'server', server_id())

-- Events that outlived their counter, say through eviction, must not make the log refuse new ones.
local last = redis.call('XREVRANGE', prefix .. 'events', '+', '-', 'COUNT', 1)[1]
if last and redis.call('HEXISTS', meta, 'seq') == 0 then
  redis.call('HSET', meta, 'seq', string.match(last[1], '%d+'))
end
-- If deadlines outlived the clock, they would lie weeks ahead. None was set further off than the
-- wait for a lost holder, so restart the clock from there.
local first = redis.call('ZRANGE', prefix .. 'silence', 0, 0, 'WITHSCORES')
if first[1] and redis.call('HEXISTS', meta, 'clock') == 0 then
  local reached = tonumber(first[2]) - math.max(LOST_AFTER_LEASES * lease_of(first[1]), 1000)
  if reached > 0 and reached < 2 ^ 45 then clock = math.floor(reached) end
  redis.call('HSET', meta, 'clock', clock)
end
-- Where a first `serve --notify` begins.
redis.call('HSET', meta, 'ledFrom', redis.call('HGET', meta, 'seq') or 0)
if forgot then
  redis.call('HSET', meta, 'forgotAt', clock)
  append_event(epoch .. '.history_lost', claim.head, claim.base)
end
return {'leading', epoch, clock, token, full_ticks}
