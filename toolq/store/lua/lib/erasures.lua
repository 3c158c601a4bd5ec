-- Deletions that have begun and may not be finished. Any archiver finishes one whose caller has died.
-- A subject is "c" and a conversation's name, or "t" and a tenant's, or "r" and a tree's time and number.

Erasures.KEY = P .. 'erasures'

function Erasures.get(subject)
  local raw = is_erasing and redis_call('HGET', Erasures.KEY, subject)
  local erasure = raw and decode(raw)
  return erasure and (erasure.lapses or math.huge) > now and erasure or nil
end

-- No copy that was claimed up to `at` may be written to the archive afterwards.
function Erasures.begin(subject, tenant, lapses)
  is_erasing = true
  save_clock()
  write('HSET', Erasures.KEY, subject, encode({subject = subject, tenant = tenant, at = now, lapses = lapses}))
  write('HSET', P .. 'meta', 'erasing', 1, 'erased', NOW)
end

function Erasures.finish(subject)
  write('HDEL', Erasures.KEY, subject)
  write('HSET', P .. 'meta', 'erased', NOW)
  if redis_call('EXISTS', Erasures.KEY) == 0 then write('HDEL', P .. 'meta', 'erasing') end
end

-- Of a run, or of anything else with a `tenant` and a `conversation`.
function Erasures.cover(run)
  return run.tenant and Erasures.get('t' .. run.tenant) or run.conversation and Erasures.get('c' .. run.conversation)
end
