-- Runs the batch, all of it or none. Each operation is a table of its arguments, with its name in `op`.
-- The reply is JSON (the results, the warnings, and the delay until the soonest new timer), then its payloads.

local function run_batch()
  local results = {}
  for i, operation in ipairs(decode(argv[2])) do
    local result = (ops[operation.op] or load_operation(operation.op))(operation)
    results[i] = result == nil and 'null' or encode(result)
    if is_loaded(Agenda) then Agenda.work() end
  end
  if is_loaded(Permits) then Permits.wake_touched() end
  if is_loaded(Rounds) then Rounds.settle() end
  if is_loaded(Spending) then Spending.save() end
  if is_loaded(Records) then Records.save_changes() end
  local rest = ''
  if is_loaded(Buffer) and Buffer.is_used() then save_clock() end  -- only then, so that reads write nothing
  if is_loaded(Jobs) and Jobs.soonest then rest = ',"timer":' .. math.max(math.ceil(Jobs.soonest - now), 0) end
  if may_have_archived() then rest = rest .. ',"archive":"' .. archive .. '"' end
  if warnings[1] then rest = rest .. ',"warnings":' .. encode(warnings) end
  return '{"results":[' .. concat(results, ',') .. ']' .. rest .. '}'
end

return function(arguments)
  local refusal = begin(arguments)
  if refusal then return redis.error_reply(refusal) end
  local is_sound, reply = pcall(run_batch)
  if not is_sound then
    Journal.roll_back()
    return redis.error_reply('FAULT ' .. tostring(type(reply) == 'table' and reply.err or reply))
  end
  if is_loaded(Buffer) then Buffer.flush(redis_call) end
  if is_loaded(Journal) then Journal.commit() end
  if is_loaded(Stats) then Stats.save() end
  reply = {reply, attached}
  for i = 1, #resets do resets[i]() end
  return reply
end
