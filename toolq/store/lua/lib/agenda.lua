-- Work that one transition leaves for others: the next in a line, or the rest of something large.
-- It is done after each operation, in a loop and up to a budget; what is left becomes timers that are due.
-- So no transition recurses along a backlog, and no script's work grows with one.

local steps, first, last
each_batch(function() steps, first, last = {}, 1, 0 end)

-- Each is safe to do twice, and at any later time.
local WORK = {
  next_run = function(subject) Conversations.activate_next(subject) end,
  interrupt = function(subject, after) Conversations.interrupt_next(subject, after) end,
  delete = function(subject) Conversations.delete_next(subject) end,
  next_in_key = function(subject) Keys.wake_first(subject) end,
  recheck_key = function(subject, after) Keys.recheck_next(subject, after) end,
  after_doubt = function(subject, after) Keys.after_doubt(subject, after) end,
  unwind = function(subject) Undoing.go_on(subject) end,
  follow_root = function(subject, from) Trees.follow_root_from(subject, tonumber(from)) end,
  wake_limits = function(subject, cursor) Permits.wake_some(subject, cursor) end,
}

function Agenda.add(work, subject, cursor)
  last = last + 1
  steps[last] = {work, subject, cursor or '0'}
end

function Agenda.add_later(work, subject) Jobs.set_timer('a' .. encode({work, subject, '0'}), now + settings.lease / 10) end

function Agenda.on_timer(name) Agenda.add(unpack(decode(name))) end

function Agenda.work()
  while first <= last do
    local step = steps[first]
    first = first + 1
    if is_spent() then Jobs.set_timer('a' .. encode(step), now) else WORK[step[1]](step[2], step[3]) end
    spend(4)
  end
end
