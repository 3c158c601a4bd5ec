-- A batch is a header (its counts) and a ledger (an entry for each item that it has started).
--
-- The ledger outlives the runs, so that an item whose run has expired is not started again. It expires whole,
-- a retention after the batch's last activity. The small header stays a year more, to refuse the id.

local HEADER_OUTLIVES_BY = 366 * 86400000
local ENDED = {succeeded = true, failed = true, cancelled = true}

function Batches.header_key(id) return P .. 'batch:' .. id end
function Batches.ledger_key(id) return P .. 'batch-items:' .. id end

function Batches.header(id)
  local raw = redis_call('GET', Batches.header_key(id))
  return raw and decode(raw) or nil
end

function Batches.save(batch)
  local lifetime = string.format('%d', settings.retention + HEADER_OUTLIVES_BY)
  redis_call('SET', Batches.header_key(batch.id), encode(batch), 'PX', lifetime)
  redis_call('PEXPIRE', P .. 'batches', lifetime)
  if batch.started > batch.succeeded + batch.failed + batch.cancelled then
    redis_call('PERSIST', Batches.ledger_key(batch.id))
  else
    redis_call('PEXPIRE', Batches.ledger_key(batch.id), settings.retention)
  end
end

-- The entry holds what has been counted of this run already.
function Batches.count_tokens(batch, entry, run)
  local memo = Records.get(run, 'memo')
  local usage = memo and decode(memo).usage or {0, 0}
  batch.tokens, entry.tokens = batch.tokens + usage[1] + usage[2] - entry.tokens, usage[1] + usage[2]
end

function Batches.count_run(run, old_state)
  if old_state and not ENDED[old_state] and not ENDED[run.state] then return end
  local batch = Batches.header(run.batch)
  if not batch then return end
  local ledger = Batches.ledger_key(batch.id)
  local stored = old_state and redis_call('HGET', ledger, run.id)
  local entry = stored and decode(stored) or {digest = run.digest, tenant = run.tenant, tokens = 0}
  if not old_state then batch.started = batch.started + 1 end
  if ENDED[old_state] then batch[old_state] = batch[old_state] - 1 end
  if ENDED[run.state] then batch[run.state] = batch[run.state] + 1 end
  if old_state then Batches.count_tokens(batch, entry, run) end
  entry.state = run.state
  redis_call('HSET', ledger, run.id, encode(entry))
  Batches.save(batch)
end
