-- What running calls and operators tell the limits.

-- Asks for one more request. Returns the limit's id, and 0 or how long to wait before asking again.
function ops.take_request(name, tenant, member, has_waited)
  local limit = Permits.named(name, optional(tenant))
  return {limit.id, Permits.take_request(limit, member, has_waited == '1'), limit.rule.window or 0}
end

-- The permit's request had surely arrived `ago` ms ago (or will have, if that is negative), so it counts for one window from then.
function ops.report_request(id, member, ago)
  local limit = Permits.get(id)
  if not limit.rule.rate then return 0 end
  Permits.count_request(limit, member, now + 1 - ago)
  Permits.touch(id)
  return 1
end

function ops.throttle(name, tenant, delay)
  Permits.pause_for(Permits.named(name, optional(tenant)), tonumber(delay))
  return 1
end

-- By hand, until resumed. Resuming also ends a Retry-After pause and closes the breaker.
function ops.set_paused(name, tenant, paused)
  -- Not Permits.named: no worker may have declared yet that the limit is per tenant.
  local limit = Permits.get(tenant == '' and name or name .. '\n' .. tenant)
  if paused == '1' then limit.state.paused = true else limit.state = {} end
  Permits.save(limit)
  for _, id in ipairs(redis_call('SMEMBERS', P .. 'limits')) do
    if id:match('^[^\n]*') == name then Permits.touch(id) end
  end
  return 1
end
