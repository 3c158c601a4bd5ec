-- script.py joins the files into one script, in which these names are shared.
std = 'lua51'
max_line_length = 125
read_globals = {'redis', 'cjson', 'cmsgpack', 'settings_json', 'new_runner', 'LIBRARY', 'NEEDS_A_PERSON', 'is_loaded', 'load_operation'}
globals = {
  'archive', 'has_archive', 'is_erasing', 'Archive', 'Erasures',
  'ops', 'Agenda', 'Attention', 'Batches', 'Breakers', 'Buffer', 'Calls', 'Conversations', 'Doubts', 'Events', 'Hooks', 'Index',
  'Jobs', 'Journal', 'Keys', 'Ledger', 'Limits', 'Models', 'Notices', 'Outcomes', 'Permits', 'Records', 'Repeats', 'Runs',
  'Results', 'Starts', 'Stats', 'Steps', 'Stragglers', 'Trees', 'Turns', 'Undoing', 'Views', 'Waits',
  'Lines', 'Rounds', 'Tenants', 'Accounts', 'Spending', 'Layout', 'Stale',
}

local from_context = {
  'redis_call', 'encode', 'decode', 'concat', 'settings', 'P', 'workers_have', 'wall', 'now', 'NOW', 'save_clock',
  'ticket', 'quoted', 'payload', 'attach', 'attached', 'unless_empty', 'warn', 'warnings', 'write', 'spend', 'is_spent',
  'UPKEEP_GAP', 'OVERHEAD', app_has = {fields = {tenants = {read_only = false}}},
  'lift_tickets', 'each_batch', 'resets', 'begin', 'argv', 'may_have_archived',
}
files['**/context.lua'] = {ignore = {'211', '231', '311'}}  -- its locals are for the other files
for _, others in ipairs({'**/lib/*.lua', '**/ops/*.lua', '**/dispatch.lua'}) do files[others] = {read_globals = from_context} end
