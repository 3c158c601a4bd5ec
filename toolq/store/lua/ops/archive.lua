-- What an archiver does: claim subjects (lib/archive.lua), read them, and let go of those that the database has.

local META, MOST_EXAMINED = P .. 'meta', 2000
local CLAIMED_FOR = 3 * settings.lease

-- From now on nothing expires. `a.archive` is the database's identity, unless it has not been reached yet.
-- Returns what the store then has.
function ops.attach_archive(a)
  if not has_archive or archive == '?' then
    archive, has_archive = a.archive or '?', true
    write('HSET', META, 'archive', archive)
  end
  if archive == (a.archive or '?') then
    write('HSET', META, 'archive_label', a.label, 'archive_after', a.after)
    local has_a_gap = a.adopt or (a.highest or 0) >= ticket()  -- the archive has what this store never made
    lift_tickets(a.highest or 0)
    if has_a_gap then write('HSET', META, 'adopted', ticket()) end  -- see refusal_to_resume
  end
  -- Once it has been detached it is another store to the database, which has missed what happened meanwhile.
  local label, detached = unpack(redis_call('HMGET', META, 'archive_label', 'detached'))
  return {archive = archive, label = label, store = settings.store .. (detached or '')}
end

-- What waits is left to expire, as without an archive. Returns whether there may be more.
function ops.detach_archive()
  if may_have_archived() then write('HSET', META, 'detached', NOW) end
  if archive then write('HSET', META, 'archive', '') end
  archive, has_archive = archive and '', false
  Journal.delete(Archive.CONVERSATIONS)
  Buffer.flush(write)
  local subjects = redis_call('ZRANGE', Archive.QUEUE, 0, 199)
  for _, subject in ipairs(subjects) do
    local run = subject:sub(1, 1) == 'r' and Records.run(subject:sub(2))
    local name = subject:sub(1, 1) == 'c' and subject:sub(2) or run and run.conversation
    local conversation = name and Conversations.get(name)
    if run and run.expires then
      Index.expire(run)
      Runs.expire_keys(run, run.expires)
    end
    for _, key in ipairs(conversation and conversation.live == '0' and Conversations.keys(name) or {}) do
      Journal.expire(key, tonumber(conversation.expires))
    end
    Archive.withdraw(subject)
  end
  return #subjects > 0
end

function ops.report_archive(a)
  if a.error then write('HSET', META, 'archive_error', a.error) else write('HDEL', META, 'archive_error') end
end

local function is_claimed(subject)
  local claim = redis_call('HGET', Archive.CLAIMS, subject)
  return claim and tonumber(claim:match('^%d+')) > now
end

local function holds(subject, token)
  return (redis_call('HGET', Archive.CLAIMS, subject) or ''):match(' (.*)$') == token
end

local function claim(subject, token) write('HSET', Archive.CLAIMS, subject, (now + CLAIMED_FOR) .. ' ' .. token) end

-- Roughly how much there is to read, if the subject can move. Nothing if it must wait, and false if it never will.
local function weight_of(subject)
  local name = subject:sub(2)
  if subject:sub(1, 1) == 'c' then
    local conversation = Conversations.get(name)
    if not (conversation and Archive.is_idle(name)) then return false end
    return not (is_erasing and Erasures.cover({tenant = conversation.tenant, conversation = name})) and 5 or nil
  end
  local run = Records.run(name)
  if not (run and run.expires) then return false end
  if is_erasing and Erasures.cover(run) then return nil end
  return (run.has_large and 20 or 1) + (run.descendants or 0) + math.floor(run.turn / 4)
end

-- Claims those that have not changed for `a.after`. Their copies have the `revision`.
function ops.claim_for_archive(a)
  if archive ~= a.archive then return nil end
  local has_more = Archive.take_over(250) > 0
  Records.save_changes()
  Buffer.flush(write)
  local subjects, room = {}, a.room
  local most = math.min(redis_call('HLEN', Archive.CLAIMS) + room, MOST_EXAMINED)
  for _, subject in ipairs(redis_call('ZRANGE', Archive.QUEUE, '-inf', now - a.after, 'BYSCORE', 'LIMIT', 0, most)) do
    if room <= 0 then break end
    if not is_claimed(subject) then
      local weight = weight_of(subject)
      if weight then subjects[#subjects + 1], room = subject, room - weight end
      if weight == false then Archive.withdraw(subject) else claim(subject, weight and a.token or '-') end
    end
  end
  if subjects[1] then save_clock() end
  return {subjects = unless_empty(subjects), revision = now, has_more = has_more or room <= 0}
end

-- Renews the claims. Returns the subjects that have not changed since they were claimed.
function ops.hold_for_archive(a)
  Records.save_changes()
  Buffer.flush(write)
  local held = {}
  for _, subject in ipairs(a.subjects) do
    if holds(subject, a.token) then
      held[#held + 1] = subject
      claim(subject, a.token)
    end
  end
  return unless_empty(held)
end

-- A name can be used again, so in the archive a conversation goes by the time and a ticket.
local function identity_of(name)
  local key = P .. 'conversation:' .. name
  local identity = redis_call('HGET', key, 'identity')
  if not identity and redis_call('EXISTS', key) == 1 then
    identity = encode({now, ticket()})
    write('HSET', key, 'identity', identity)
  end
  return identity and decode(identity) or nil
end

-- What the archive keeps of a run, beside its calls, events and history.
function ops.describe_run(a)
  local run = Records.run(a.id)
  if not run then return nil end
  local unread = run.thread and Turns.answers(run, {}, run.last_width) or Conversations.owed(run.history)
  return {
    view = Views.run(run, Records.attach), prompt = Records.attach(run, 'prompt'),
    answers = run.external and unless_empty(Turns.answers(run, {})) or nil, unread = unless_empty(unread),
    history = P .. 'history:' .. run.history,
    length = run.thread and (run.history_end or 0) or Buffer.length(P .. 'history:' .. run.history),
    conversation = run.conversation and identity_of(run.conversation),
  }
end

function ops.describe_conversation(a)
  local conversation, history = Conversations.get(a.id), 'c:' .. a.id
  if not conversation then return nil end
  Conversations.read_authors(conversation, conversation.format, conversation.authors)
  return {
    identity = identity_of(a.id), tenant = conversation.tenant ~= '' and conversation.tenant or nil,
    format = conversation.format, stints = conversation.stints, unread = unless_empty(Conversations.owed(history)),
    history = P .. 'history:' .. history, length = Buffer.length(P .. 'history:' .. history),
  }
end

-- Nothing if the history has gone since it was described. The caller would ask for ever for a read that falls short.
function ops.get_entries(a)
  local last = a.first + a.count - 1
  return last < Buffer.length(a.history) and attach({a.count, 'LRANGE', a.history, a.first, last}) or nil
end

local function let_go_of_tree(run, a)
  for _, id in ipairs(a.decided or {}) do Attention.forget_decided(id) end
  -- The rule on doubts, an attempt that was given up, or a caller that has yet to collect may still come for it.
  if (a.is_needed or run.twin or run.unbilled) and run.expires > now then return Archive.queue(a.subject, run.expires) end
  if Archive.is_callers_id(run) and run.expires > now then
    write('SET', Archive.marker_key(run.id), Archive.marker(run.tenant, run.request))
    Journal.expire(Archive.marker_key(run.id), run.expires)
  end
  Runs.delete(run)
  if run.conversation and Archive.is_idle(run.conversation) then Archive.queue('c' .. run.conversation, now - a.after) end
end

local function let_go_of_conversation(name, a)
  local conversation = Conversations.get(name)
  local tenant = conversation.tenant ~= '' and conversation.tenant or nil
  write('HSET', Archive.CONVERSATIONS, name, encode({identity = identity_of(name), revision = a.revision, tenant = tenant}))
  for _, key in ipairs(Conversations.keys(name)) do Journal.delete(key) end
  Archive.withdraw(a.subject)
end

-- The database has the subject as it was claimed. If it has changed since, it stays, and is copied again.
function ops.let_go_of_archived(a)
  Records.save_changes()
  Buffer.flush(write)
  if not (holds(a.subject, a.token) and weight_of(a.subject)) then return end
  local name = a.subject:sub(2)
  if a.subject:sub(1, 1) == 'c' then let_go_of_conversation(name, a) else let_go_of_tree(Records.run(name), a) end
end

-- Those of these runs that Redis has, which then has the last word on them.
function ops.find_in_redis(a)
  local found = {}
  for _, id in ipairs(a.ids) do
    if redis_call('EXISTS', P .. 'run:' .. id) == 1 and Records.run(id) then found[#found + 1] = id end
  end
  return unless_empty(found)
end

function ops.find_archived_conversation(a) return Archive.conversation(a.id) end

-- Does `a.operation` on an archived run and call. Both have ended, so it only gives its answer, and changes nothing.
function ops.with_archived(a)
  local run = not Records.run(a.run.id) and Records.adopt_run(a.run)
  if run and a.call then Records.adopt_job(run, a.name, a.call) end
  local outcome = load_operation(a.operation.op)(a.operation)
  if run then Records.forget(run) end
  return outcome
end

-- These conversations are past the archive's retention. Returns the positions of those that have been continued.
function ops.forget_archived_conversations(a)
  local continued = {}
  for i, old in ipairs(a.conversations) do
    local away, identity = Archive.conversation(old.name), redis_call('HGET', P .. 'conversation:' .. old.name, 'identity')
    if identity == encode(old.identity) or away and away.revision > a.before then
      continued[#continued + 1] = i - 1
    elseif away and encode(away.identity) == encode(old.identity) then
      write('HDEL', Archive.CONVERSATIONS, old.name)
    end
  end
  return unless_empty(continued)
end

-- For a store that takes over the archive of one that was lost, or that has been restored from a backup.
function ops.mark_archived(a)
  for _, run in ipairs(a.runs or {}) do
    if Archive.is_callers_id(run) and run.expires > now and not Records.run(run.id) then
      write('SET', Archive.marker_key(run.id), Archive.marker(run.tenant, run.request))
      Journal.expire(Archive.marker_key(run.id), run.expires)
    end
  end
  for _, archived in ipairs(a.conversations or {}) do
    local name, away = unpack(archived)
    local conversation = Conversations.get(name)
    if not conversation and away.revision > 0 then write('HSET', Archive.CONVERSATIONS, name, encode(away)) end
    if conversation and conversation.identity == encode(away.identity) then  -- the archive may have later turns
      write('HDEL', P .. 'conversation:' .. name, 'identity')
      Archive.queue('c' .. name, NOW)
    end
  end
end
