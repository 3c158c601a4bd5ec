-- The script as a Redis function, which keeps what it has defined from one batch to the next.
-- There is a runner for each app's settings. One that has failed is dropped, since it was not reset.

local MOST_RUNNERS = 64
local runners, count = {}, 0

local function run(_, arguments)
  local settings_json = arguments[1]
  local runner = runners[settings_json]
  if not runner then
    if count == MOST_RUNNERS then runners, count = {}, 0 end
    runner, count = new_runner(settings_json), count + 1
  end
  runners[settings_json] = nil
  local reply = runner(arguments)
  if not reply.err then runners[settings_json] = runner end
  return reply
end

redis.register_function(LIBRARY, run)
redis.register_function({function_name = LIBRARY .. '_when_full', callback = run, flags = {'allow-oom'}})
