local function define(name, description, options, action)
  vim.api.nvim_create_user_command('Torchsleuth' .. name, function(call)
    action(require('torchsleuth'), call)
  end, vim.tbl_extend('force', options, { desc = description }))
end

local takes_device = {
  nargs = '?',
  complete = function()
    return { 'cpu', 'cuda', 'simulated-cuda' }
  end,
}

local takes_command = { nargs = '+', complete = 'shellcmdline' }

define('Run', 'Run a command, and mark its failure', takes_command, function(torchsleuth, call)
  torchsleuth.run(call.args)
end)

local may_take_command = { nargs = '*', complete = 'shellcmdline' }

define('Rehearse', 'Will it crash, learn, fit or hang?', may_take_command, function(torchsleuth, call)
  torchsleuth.rehearse(call.args)
end)

define('Explain', 'Explain the traceback here', { range = '%' }, function(torchsleuth, call)
  torchsleuth.explain(call.line1, call.line2)
end)

define('Replay', 'Replay the latest failure', takes_device, function(torchsleuth, call)
  torchsleuth.execute('replay', { device = call.fargs[1] })
end)

define('ReplayToCursor', "Show this line's tensors", takes_device, function(torchsleuth, call)
  local line = vim.fn.line('.') - 1
  local argument = { uri = vim.uri_from_bufnr(0), line = line, device = call.fargs[1] }
  torchsleuth.execute('replayToCursor', argument)
end)

define('Failures', 'List the failures', {}, function(torchsleuth)
  torchsleuth.failures()
end)

define('Report', 'Open the report in a browser', {}, function(torchsleuth)
  torchsleuth.execute('showReport', {})
end)

define('Cancel', 'End every replay and rehearsal', {}, function(torchsleuth)
  torchsleuth.execute('cancel', {})
end)

define('Dismiss', 'Clear the marks of all runs', {}, function(torchsleuth)
  torchsleuth.execute('dismiss', {})
end)
