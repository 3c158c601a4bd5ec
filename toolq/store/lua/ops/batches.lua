-- A batch is a header (its counts) and a ledger (an entry for each item that it has started).
--
-- The ledger outlives the runs, so that an item whose run has expired is not started again. It expires whole,
-- a retention after the batch's last activity. The small header stays a year more, to refuse the id.

local BATCHES = P .. 'batches'
local HEADER_OUTLIVES_BY = 366 * 86400000
local ENDED = {succeeded = true, failed = true, cancelled = true}

local function header_key(id) return P .. 'batch:' .. id end
local function ledger_key(id) return P .. 'batch-items:' .. id end

local function header(id)
  local raw = redis_call('GET', header_key(id))
  return raw and decode(raw) or nil
end

local function save(batch)
  local lifetime = string.format('%d', settings.retention + HEADER_OUTLIVES_BY)
  redis_call('SET', header_key(batch.id), encode(batch), 'PX', lifetime)
  redis_call('PEXPIRE', BATCHES, lifetime)
  if batch.started > batch.succeeded + batch.failed + batch.cancelled then
    redis_call('PERSIST', ledger_key(batch.id))
  else
    redis_call('PEXPIRE', ledger_key(batch.id), settings.retention)
  end
end

-- The entry holds what has been counted of this run already.
local function count_tokens(batch, entry, run)
  local memo = Records.get(run, 'memo')
  local usage = memo and decode(memo).usage or {0, 0}
  batch.tokens, entry.tokens = batch.tokens + usage[1] + usage[2] - entry.tokens, usage[1] + usage[2]
end

function Index.on_batch_run(run, old_state)
  if old_state and not ENDED[old_state] and not ENDED[run.state] then return end
  local batch = header(run.batch)
  if not batch then return end
  local ledger = ledger_key(batch.id)
  local stored = old_state and redis_call('HGET', ledger, run.id)
  local entry = stored and decode(stored) or {digest = run.digest, tenant = run.tenant, tokens = 0}
  if not old_state then batch.started = batch.started + 1 end
  if ENDED[old_state] then batch[old_state] = batch[old_state] - 1 end
  if ENDED[run.state] then batch[run.state] = batch[run.state] + 1 end
  if old_state then count_tokens(batch, entry, run) end
  entry.state = run.state
  redis_call('HSET', ledger, run.id, encode(entry))
  save(batch)
end

-- For a run that will wait long, so that what it has used so far counts against the budget.
function ops.count_batch_tokens(run_id)
  local run = Records.run(run_id)
  local batch = run and header(run.batch)
  local stored = batch and redis_call('HGET', ledger_key(batch.id), run_id)
  if not stored then return 0 end
  local entry = decode(stored)
  count_tokens(batch, entry, run)
  redis_call('HSET', ledger_key(batch.id), run_id, encode(entry))
  save(batch)
  return 1
end

local function forget_expired()
  for _, id in ipairs(redis_call('ZRANGE', BATCHES, 0, 9)) do
    if redis_call('EXISTS', header_key(id)) == 0 then redis_call('ZREM', BATCHES, id) end
  end
end

-- Returns the outcome and the header. Outcomes: ok, expired, or the field of `record` that differs from the
-- stored one. Without `commit` it only checks. An empty `budget` keeps the stored one.
function ops.open_batch(record, budget, commit)
  local wanted = decode(record)
  local batch = header(wanted.id)
  if batch and batch.started > 0 then
    for _, field in ipairs({'agent', 'dry', 'keyed_by'}) do
      if batch[field] ~= wanted[field] then return {field, encode(batch)} end
    end
    if redis_call('EXISTS', ledger_key(batch.id)) == 0 then return {'expired', encode(batch)} end
  else
    wanted.created, wanted.budget = now, batch and batch.budget
    wanted.started, wanted.succeeded, wanted.failed, wanted.cancelled, wanted.tokens = 0, 0, 0, 0, 0
    batch = wanted
  end
  if commit == '1' then
    batch.budget = tonumber(budget) or batch.budget
    forget_expired()
    if batch == wanted then redis_call('ZADD', BATCHES, ticket(), batch.id) end
    save(batch)
  end
  return {'ok', encode(batch)}
end

function ops.set_batch_total(id, total)
  local batch = header(id)
  if not batch then return 0 end
  batch.total = tonumber(total)
  save(batch)
  return 1
end

-- The header, and the ledger's entry for each run. False if the ledger has expired, as it would say "not started".
function ops.get_batch_entries(run_ids, id)
  local raw = redis_call('GET', header_key(id))
  if not raw or (decode(raw).started > 0 and redis_call('EXISTS', ledger_key(id)) == 0) then return false end
  return {raw, redis_call('HMGET', ledger_key(id), unpack(run_ids))}
end

function ops.get_batch(id) return redis_call('GET', header_key(id)) end

-- Newest first, after the batch whose id is `before`.
function ops.list_batches(before, count)
  local below = before == '' and '+inf' or redis_call('ZSCORE', BATCHES, before)
  if not below then return false end
  local found = {}
  repeat
    local ids = redis_call('ZRANGE', BATCHES, '(' .. below, '-inf', 'BYSCORE', 'REV', 'LIMIT', 0, count - #found, 'WITHSCORES')
    for i = 1, #ids, 2 do
      local raw = redis_call('GET', header_key(ids[i]))
      if raw then found[#found + 1] = raw else redis_call('ZREM', BATCHES, ids[i]) end
    end
    below = ids[#ids]
  until not below or #found == tonumber(count)
  return found
end
