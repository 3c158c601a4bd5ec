-- What a client does to batches.

local BATCHES = P .. 'batches'

-- For a run that will wait long, so that what it has used so far counts against the budget.
function ops.count_batch_tokens(run_id)
  local run = Records.run(run_id)
  local batch = run and Batches.header(run.batch)
  local stored = batch and redis_call('HGET', Batches.ledger_key(batch.id), run_id)
  if not stored then return 0 end
  local entry = decode(stored)
  Batches.count_tokens(batch, entry, run)
  redis_call('HSET', Batches.ledger_key(batch.id), run_id, encode(entry))
  Batches.save(batch)
  return 1
end

local function forget_expired()
  for _, id in ipairs(redis_call('ZRANGE', BATCHES, 0, 9)) do
    if redis_call('EXISTS', Batches.header_key(id)) == 0 then redis_call('ZREM', BATCHES, id) end
  end
end

-- Returns the outcome and the header. Outcomes: ok, expired, or the field of `record` that differs from the
-- stored one. Without `commit` it only checks. An empty `budget` keeps the stored one.
function ops.open_batch(record, budget, commit)
  local wanted = decode(record)
  local batch = Batches.header(wanted.id)
  if batch and batch.started > 0 then
    for _, field in ipairs({'agent', 'dry', 'keyed_by'}) do
      if batch[field] ~= wanted[field] then return {field, encode(batch)} end
    end
    if redis_call('EXISTS', Batches.ledger_key(batch.id)) == 0 then return {'expired', encode(batch)} end
  else
    wanted.created, wanted.budget = now, batch and batch.budget
    wanted.started, wanted.succeeded, wanted.failed, wanted.cancelled, wanted.tokens = 0, 0, 0, 0, 0
    batch = wanted
  end
  if commit == '1' then
    batch.budget = tonumber(budget) or batch.budget
    forget_expired()
    if batch == wanted then redis_call('ZADD', BATCHES, ticket(), batch.id) end
    Batches.save(batch)
  end
  return {'ok', encode(batch)}
end

function ops.set_batch_total(id, total)
  local batch = Batches.header(id)
  if not batch then return 0 end
  batch.total = tonumber(total)
  Batches.save(batch)
  return 1
end

-- The header, and the ledger's entry for each run. False if the ledger has expired, as it would say "not started".
function ops.get_batch_entries(run_ids, id)
  local raw = redis_call('GET', Batches.header_key(id))
  if not raw or (decode(raw).started > 0 and redis_call('EXISTS', Batches.ledger_key(id)) == 0) then return false end
  return {raw, redis_call('HMGET', Batches.ledger_key(id), unpack(run_ids))}
end

function ops.get_batch(id) return redis_call('GET', Batches.header_key(id)) end

-- Newest first, after the batch whose id is `before`.
function ops.list_batches(before, count)
  local below = before == '' and '+inf' or redis_call('ZSCORE', BATCHES, before)
  if not below then return false end
  local found = {}
  repeat
    local ids = redis_call('ZRANGE', BATCHES, '(' .. below, '-inf', 'BYSCORE', 'REV', 'LIMIT', 0, count - #found, 'WITHSCORES')
    for i = 1, #ids, 2 do
      local raw = redis_call('GET', Batches.header_key(ids[i]))
      if raw then found[#found + 1] = raw else redis_call('ZREM', BATCHES, ids[i]) end
    end
    below = ids[#ids]
  until not below or #found == tonumber(count)
  return found
end
