-- Announces a loss that Redis itself could not show, since it came back empty to a new daemon.
-- A namespace that has announced one before did so when its present epoch began.
--
-- ARGV[2], ARGV[3]  the head and the base of a `history_lost` event
--
-- Returns {'not_leader'} or {'ok'}

if not leads() then return {'not_leader'} end
if redis.call('HEXISTS', meta, 'forgotAt') == 0 then
  redis.call('HSET', meta, 'forgotAt', 0)
  append_event(redis.call('HGET', meta, 'epoch') .. '.history_lost', ARGV[2], ARGV[3])
end
return {'ok'}
