-- Reads. None scans keys, and each does a bounded amount of work.

local PAGE, MOST_EXAMINED = 500, 2000
local put = Records.attach

function ops.get_run(a)
  local run = Records.run(a.id)
  return run and Views.run(run, put)
end

-- The first of these runs that has the labels. A step's run is in no index, so this reads the record.
function ops.get_labelled_run(a)
  Buffer.flush(write)
  for _, id in ipairs(a.ids) do
    local run = Records.run(id)
    for label, value in pairs(a.labels) do
      if run and run[label] ~= value and not redis_call('ZSCORE', Index.key(label, value), id) then run = nil end
    end
    if run then return Views.run(run, put) end
  end
end

-- Whether the tenant has taken this run id or conversation's name. With no tenant, whether anyone has taken the id.
-- Markers answer for the archive, which may be down.
function ops.has_name(a)
  if a.of == 'conversation' then return (Conversations.get(a.id) or Archive.conversation(a.id) or {}).tenant == a.tenant end
  local run = Records.run(a.id)
  if run then return not a.tenant or run.tenant == a.tenant end
  local marker = redis_call('GET', Archive.marker_key(a.id))
  return marker and (not a.tenant or marker:sub(1, 8) == Archive.tenant_mark(a.tenant))
end

function ops.get_prompt(a)
  local run = Records.run(a.id)
  return run and {value = put(run, 'prompt'), history = P .. 'history:' .. run.history}
end

function ops.get_pin(a) return attach(redis_call('HGET', P .. 'pins', a.digest)) end

-- The tools of an MCP server, as the worker that declared them last found them.
function ops.get_listing(a) return attach(redis_call('HGET', P .. 'rules', 'mcp:' .. a.server)) end

-- An entry of a history, which a prompt or a result may point into.
function ops.get_entry(a)
  return a.index < Buffer.length(a.history) and attach({1, 'LRANGE', a.history, a.index, a.index}) or nil
end

function ops.get_call(a)
  local call = Records.call(a.id)
  return call and Views.call(call, put)
end

-- The results of an external run's calls.
function ops.get_answers(a)
  local run = Records.run(a.id)
  return run and Turns.answers(run, {})
end

function ops.get_nonce(a)
  local call = Records.call(a.id)
  return call and call.run.nonce
end

-- Whole turns from `turn` on, and the turn to go on from.
function ops.get_calls(a)
  local run, views = Records.run(a.id), {}
  if not run then return nil end
  for turn = a.turn, run.turn do
    if #views >= PAGE then return {items = views, next = turn} end
    for position = 0, math.huge do
      local call = Records.job_of(run, turn .. ':' .. position)
      if not call then break end
      views[#views + 1] = Views.call(call, put)
    end
  end
  return {items = unless_empty(views)}
end

-- The events after the first `after`. With `inbox`, the next one is announced there.
function ops.get_events(a)
  local run = Records.run(a.id)
  if not run then return nil end
  if a.inbox and not Runs.is_over(run) then Events.watch(run, a.inbox, 'all') end
  local key = P .. 'events:' .. a.id
  local has_more = Buffer.length(key) > a.after + PAGE
  local events = attach(redis_call('LRANGE', key, a.after, a.after + PAGE - 1))
  return {events = events, has_more = has_more, has_ended = run.ended ~= nil}
end

local function history(owner, name, length, unread)
  local tenant = owner.tenant ~= '' and owner.tenant or nil
  local entries = Runs.attach_history(name, 0, length)
  return {format = owner.format, stints = owner.stints, tenant = tenant, entries = entries, answers = unless_empty(unread)}
end

local function history_now(owner, name, active)
  local unread = Conversations.owed(name)
  return history(owner, name, nil, active and not active.external and Turns.answers(active, unread) or unread)
end

function ops.get_conversation_history(a)
  local conversation = Conversations.get(a.id)
  if not conversation or conversation.deleting then return nil end
  Conversations.read_authors(conversation, conversation.format, conversation.authors)
  return history_now(conversation, 'c:' .. a.id, Conversations.active(a.id))
end

-- A run of a conversation sees the history as it left it, with the results of its last calls.
function ops.get_run_history(a)
  local run = Records.run(a.id)
  if not run or not run.thread then return run and history_now(run, run.history, run) end
  if run.external or not (run.history_end or run.in_line or run.state == 'scheduled') then
    return ops.get_conversation_history({id = run.conversation})
  end
  return history(run, run.history, run.history_end or 0, Turns.answers(run, {}, run.last_width))
end

-- A cursor into such a list would tell a tenant that it exists.
local function is_another_tenants(labels)
  local batch = labels.batch or labels.problems
  local owner = labels.conversation and Conversations.get(labels.conversation) or batch and Batches.header(batch)
  return owner and owner.tenant and owner.tenant ~= labels.tenant
end

-- The runs that have these labels: newest first, below the number `before`. At most `count` of them, or else
-- all that one step can examine, with only their titles for the caller to search.
function ops.list_runs(a)
  if a.labels.tenant and is_another_tenants(a.labels) then return {} end
  Buffer.flush(write)
  local key, size, labels = Index.key(), math.huge, 0
  for label, value in pairs(a.labels) do
    local members = redis_call('ZCARD', Index.key(label, value))
    if members < size then key, size = Index.key(label, value), members end
    labels = labels + 1
  end
  local function has_labels(id, number)
    for label, value in pairs(a.labels) do
      if redis_call('ZSCORE', Index.key(label, value), id) ~= number then return false end
    end
    return true
  end
  local most = a.count and labels < 2 and a.count + 1 or MOST_EXAMINED
  local below = '(' .. (a.before or '+inf')
  local found, items = redis_call('ZRANGE', key, below, '-inf', 'BYSCORE', 'REV', 'LIMIT', 0, most, 'WITHSCORES'), {}
  for i = 1, #found, 2 do
    if #items == a.count then return {items = items, next = tonumber(found[i - 1])} end
    local id, number = found[i], found[i + 1]
    if a.count and has_labels(id, number) then
      local run = Records.run(id)
      items[#items + 1] = run and Views.run(run, put, true)
    elseif has_labels(id, number) then
      items[#items + 1] = {id, tonumber(number), attach(redis_call('HGET', P .. 'run:' .. id, 'title'))}
    end
  end
  return {items = unless_empty(items), next = #found == 2 * most and tonumber(found[#found]) or nil}
end
