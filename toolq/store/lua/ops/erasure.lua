-- Deleting a tenant or a tree that is not done with, and what a deletion leaves to the archive.

local PAGE = 200
local SURVEYED_WITHIN = 3 * settings.lease

local function is_in_doubt(run) return (run.unresolved or 0) > 0 or run.doubts ~= nil end

local function is_outstanding(run) return not run.expires and run.state ~= 'scheduled' end

-- Keeps a tenant from starting anything while its runs are looked through. That lapses if the caller dies.
local function hold_tenant(a)
  local erasure = Erasures.get('t' .. a.id)
  if not erasure or erasure.lapses then Erasures.begin('t' .. a.id, a.id, now + SURVEYED_WITHIN) end
end

function ops.release_tenant(a)
  if (Erasures.get('t' .. a.id) or {lapses = 0}).lapses then Erasures.finish('t' .. a.id) end
end

function ops.begin_erasing_tenant(a) Erasures.begin('t' .. a.id, a.id) end

-- A page of the roots with this label that stand in the way of its deletion, and whether each is in doubt.
function ops.survey_runs(a)
  if a.label == 'tenant' then hold_tenant(a) end
  Buffer.flush(write)
  local key, items = Index.key(a.label, a.id), {}
  local found = redis_call('ZRANGE', key, '(' .. a.after, '+inf', 'BYSCORE', 'LIMIT', 0, PAGE, 'WITHSCORES')
  for i = 1, #found, 2 do
    local run = Records.run(found[i])
    if run and run[a.label] == a.id and run.tenant == (a.tenant or run.tenant) and is_outstanding(run) then
      items[#items + 1] = {run.id, is_in_doubt(run)}
    end
  end
  return {items = unless_empty(items), next = #found == 2 * PAGE and tonumber(found[#found]) or nil}
end

local function delete_conversation_of(tenant, name)
  if (Archive.conversation(name) or {}).tenant == tenant then write('HDEL', Archive.CONVERSATIONS, name) end
  if (Conversations.get(name) or {}).tenant ~= tenant or not Archive.is_idle(name) then return end
  for _, key in ipairs(Conversations.keys(name)) do Journal.delete(key) end
  if has_archive then Archive.withdraw('c' .. name) end
end

-- A batch that is shared with other tenants forgets the item.
local function leave_batch(batch_id, run_id, tenant)
  local batch, raw = Batches.header(batch_id), redis_call('HGET', Batches.ledger_key(batch_id), run_id)
  local entry = batch and raw and decode(raw)
  if not (entry and entry.tenant == tenant) then return end
  batch.started = batch.started - 1
  if batch[entry.state] then batch[entry.state] = batch[entry.state] - 1 end
  if write('ZREM', Index.key('problems', batch_id), run_id) == 1 and entry.state == 'succeeded' then
    batch.flawed = batch.flawed - 1
  end
  write('HDEL', Batches.ledger_key(batch_id), run_id)
  Batches.save(batch)
end

-- What a tenant's run leaves behind.
local function clear_up_after(run)
  if run.batch then leave_batch(run.batch, run.id, run.tenant) end
  if run.conversation then delete_conversation_of(run.tenant, run.conversation) end
end

local function holding_runs(root)
  local runs = {root}
  Buffer.flush(write)
  for _, entry in ipairs(root.held and redis_call('LRANGE', Trees.key(root), 0, -1) or {}) do
    if #runs > root.held then break end
    local run = Records.run(entry:sub(2))
    runs[#runs + 1] = run and run.holds_root and run or nil
  end
  return runs
end

-- The jobs of a tree that are not over, those below first.
local function open_jobs(root)
  local jobs, runs = {}, holding_runs(root)
  for i = #runs, 1, -1 do
    for _, field in ipairs(redis_call('HKEYS', runs[i].key)) do
      local job = field:sub(1, 2) == 'j:' and Records.job_of(runs[i], field:sub(3))
      if job and not (Calls.FINAL[job.state] or job.state == 'done') then jobs[#jobs + 1] = job end
    end
  end
  return jobs
end

local function may_still_act(root)
  for _, job in ipairs(open_jobs(root)) do
    if job.kind == 'call' and job.state ~= 'unknown' and not job.ending then return true end
  end
  return false
end

-- Deletes a tree that is not done with. Nothing is undone on a guess, and to the calls that were made meanwhile each
-- unknown write counts as one that happened.
local function uproot(root)
  for _, job in ipairs(open_jobs(root)) do
    Jobs.clear(job)
    Attention.remove(job)
    Keys.leave(job)
    if job.places then Permits.free_from_task(job) end
    if job.doubted then Repeats.end_doubt(job, true) end
  end
  for _, run in ipairs(holding_runs(root)) do
    Jobs.set_timer('r' .. run.id, nil)
    for _, job in pairs(run.jobs) do
      if job.open_steps then
        Buffer.flush(write)
        Journal.delete(Trees.open_key(job))
      end
    end
  end
  root.expires = now + settings.retention
  if root.conversation then Conversations.release(root) end
  Records.save_changes()
  for _, run in ipairs(holding_runs(root)) do
    if run ~= root then Records.forget(run) end
  end
  Runs.delete(root)
  if has_archive and root.conversation then Archive.queue('c' .. root.conversation, NOW) end
end

-- Cancels a tree that is in doubt and deletes it. Returns whether it is out of the way, or the erasure of its copy:
-- the archive may have it as it was before a retry, and that could be retried again.
function ops.override_tree(a)
  local root = Records.run(a.id)
  if not (root and root[a.label] == a.name and is_outstanding(root)) then return true end
  if not is_in_doubt(root) then return false end
  root.is_deleted = true
  Records.changed(root)
  if not root.ended then Runs.finish(root, 'cancelled', 'cancelled') end
  Agenda.work()
  if not root.closed or may_still_act(root) then return false end
  warn('overridden', root.id)
  uproot(root)
  if a.label == 'tenant' then clear_up_after(root) end
  if not may_have_archived() then return true end
  local subject = string.format('r%d %d', root.created, root.number)
  Erasures.begin(subject)
  return Erasures.get(subject)
end

-- A backup has a run as it was before `a.run`, the archive's copy, which has `a.events`. To go on from there would
-- repeat its writes. Its conversation's model reads that the outcomes of its open calls are unknown.
function ops.drop_if_outdated(a)
  local root = Records.run(a.run.id)
  if not root or root.nonce ~= a.run.nonce then return end
  local has_ended_since = not root.closed and (root.resumed or 0) <= (a.run.resumed or 0)
  if not has_ended_since and Buffer.length(P .. 'events:' .. root.id) >= a.events then return end
  Runs.keep(root)
  if root.reply and root.stopped and not root.closed then Repeats.end_abandoned(Runs.only_call(root)) end
  if root.thread and not root.closed then
    if not root.external and root.turn > 0 then Conversations.owe(root) end
    Conversations.hand_on(root)
  end
  for name in ('usage cost unpriced last_turns unresolved doubts'):gmatch('%S+') do root[name] = a.run[name] end
  Runs.set_state(root, a.run.state)  -- for its batch's counts
  uproot(root)
end

local function erase_runs(tenant)
  local key = Index.key('tenant', tenant)
  local ids = redis_call('ZRANGE', key, 0, PAGE - 1)
  for _, id in ipairs(ids) do
    local run = Records.run(id)
    if run and run.tenant == tenant then
      if is_outstanding(run) then return 'live' end
      Runs.delete(run)
      clear_up_after(run)
    end
    write('ZREM', key, id)
  end
  return ids[1] and 'more'
end

local function erase_decisions(tenant)
  local ids = redis_call('ZRANGE', Attention.key('decided', nil, nil, tenant), 0, PAGE - 1)
  for _, id in ipairs(ids) do Attention.forget_decided(id) end
  return ids[1] and 'more'
end

local function erase_batches(tenant)
  local ids = redis_call('ZRANGE', Batches.list_key(tenant), 0, PAGE - 1)
  for _, id in ipairs(ids) do
    write('ZREM', Batches.list_key(tenant), id)
    if (Batches.header(id) or {}).tenant == tenant then
      write('ZREM', Batches.list_key(), id)
      local keys = {Batches.header_key(id), Batches.ledger_key(id), Index.key('problems', id)}
      for _, key in ipairs(keys) do Journal.delete(key) end
    end
  end
  return ids[1] and 'more'
end

-- Whoever helps with a deletion may come to it when it is over, and the tenant has new work.
local function is_under_way(subject)
  local erasure = Erasures.get(subject)
  return erasure and not erasure.lapses
end

-- One step. Outcomes: more, done, or live (a late result has put a write of its in doubt).
function ops.erase_tenant(a)
  if not is_under_way('t' .. a.id) then return 'done' end
  Buffer.flush(write)
  -- A run that has expired and is still listed would keep its conversation.
  if (has_archive and Archive.take_over(PAGE) or Index.remove_expired(PAGE)) == PAGE then return 'more' end
  return erase_runs(a.id) or erase_decisions(a.id) or erase_batches(a.id) or 'done'
end

local function erase_limit(id)
  for _, kind in ipairs({'limit:', 'rate:', 'reserved:'}) do Journal.delete(P .. kind .. id) end
  if redis_call('EXISTS', P .. 'holders:' .. id) == 0 then write('SREM', P .. 'limits', id) end
end

-- `a.cursor` is SSCAN's, and so is the result.
function ops.erase_usage_and_limits(a)
  if not is_under_way('t' .. a.id) then return '0' end
  if a.cursor == '0' then Accounts.erase(a.id) end
  for _, name in ipairs(a.cursor == '0' and redis_call('HKEYS', P .. 'rules') or {}) do
    if name:find('^limit:') then erase_limit(name:sub(7) .. '\n' .. a.id) end
  end
  local cursor, ids = unpack(redis_call('SSCAN', P .. 'limits', a.cursor, 'COUNT', PAGE))
  for _, id in ipairs(ids) do
    if id:match('\n(.*)') == a.id then erase_limit(id) end
  end
  return cursor
end

-- What Redis still has of runs and conversations that are about to be erased from the archive.
function ops.erase_markers(a)
  if not is_under_way(a.subject) then return end
  for _, run in ipairs(a.runs or {}) do
    local key = Archive.marker_key(run.id)
    if redis_call('GET', key) == Archive.marker(run.tenant, run.request) then Journal.delete(key) end
    if a.tenant and run.batch then leave_batch(run.batch, run.id, a.tenant) end
  end
  for _, name in ipairs(a.tenant and a.conversations or {}) do delete_conversation_of(a.tenant, name) end
end

-- Those that are under way, or the one of `a.subject`.
function ops.get_erasures(a)
  local found = {}
  for _, subject in ipairs(a.subject and {a.subject} or is_erasing and redis_call('HRANDFIELD', Erasures.KEY, 20) or {}) do
    local erasure = Erasures.get(subject)
    if erasure and not erasure.lapses then found[#found + 1] = erasure end
    if not (erasure or a.subject) then Erasures.finish(subject) end
  end
  return {erasures = unless_empty(found), now = now}
end

-- These two leave the database's part to the caller, which then sends them again.
function ops.check_archive(a) return may_have_archived() and not a.is_checked and 'archived_first' or nil end

function ops.finish_erasure(a)
  if may_have_archived() and not a.is_checked then return 'archived_rows' end
  if (Erasures.get(a.subject) or {}).at == a.at then Erasures.finish(a.subject) end
end
