-- Run by tests/lsp/test_neovim.py, in its project: nvim --clean -n --headless -l THIS PYTHON
local python = arg[1]
local plugin = vim.fs.dirname(vim.fs.dirname(arg[0]))
vim.opt.runtimepath:prepend(plugin)
vim.cmd('runtime plugin/torchsleuth.lua | filetype on')

local messages = {}
vim.lsp.config('torchsleuth', {
  cmd = { python, '-m', 'torchsleuth', 'serve' },
  settings = { python = python },
  handlers = {
    ['window/showMessage'] = function(_, params)
      table.insert(messages, params.message)
    end,
    ['window/showMessageRequest'] = function(_, params)
      return params.actions[1]
    end,
  },
})
vim.lsp.enable('torchsleuth')

local function wait_for(what, condition)
  assert(vim.wait(120000, condition, 20), 'no ' .. what .. '; told: ' .. vim.inspect(messages))
end

local function wait_to_be_told(text)
  wait_for('message with ' .. text, function()
    return (messages[#messages] or ''):find(text, 1, true) ~= nil
  end)
end

vim.cmd.edit('train.py')
local buffer, window = vim.api.nvim_get_current_buf(), vim.api.nvim_get_current_win()

local function mark()
  return vim.diagnostic.get(buffer)[1]
end

local function is_from_run()
  return mark() ~= nil and type(mark().user_data.lsp.data.runId) == 'string'
end

-- Diagnostics, at the right bytes after emoji and CJK text.
wait_for('diagnostic', mark)
local found = mark()
local line = vim.api.nvim_buf_get_lines(buffer, found.lnum, found.lnum + 1, true)[1]
local marked = line:sub(found.col + 1, found.end_col)
assert(found.code == 'class-target-range', found.code)
assert(line:find('😀') and (marked == '5' or marked:match('^torch%.tensor%b()$')), marked)

-- Hover.
vim.api.nvim_win_set_cursor(window, { found.lnum + 1, found.col })
local position = vim.lsp.util.make_position_params(window, 'utf-8')
local _, answer = next(vim.lsp.buf_request_sync(buffer, 'textDocument/hover', position, 120000))
assert(answer.result.contents.value:find('class-target-range', 1, true))

-- Explaining a terminal buffer, whose long lines are wrapped, and replaying with a typed command.
vim.cmd('botright new')
local terminal = vim.fn.jobstart({ python, 'train.py' }, { term = true })
vim.fn.jobwait({ terminal })
wait_for('traceback', function()
  return vim.fn.search('IndexError', 'nw') > 0
end)
vim.cmd.TorchsleuthExplain()
wait_for('mark from the terminal', is_from_run)
vim.ui.input = function(_, on_confirm)
  on_confirm('python train.py')
end
vim.cmd.TorchsleuthReplay('cpu')
wait_to_be_told('reproduced')
assert(#vim.diagnostic.get(buffer) == 1)
vim.cmd.TorchsleuthFailures()
wait_for('quickfix list', function()
  return #vim.fn.getqflist() == 2
end)

-- A fix, which is saved at once, and which the replay verifies.
vim.api.nvim_set_current_win(window)
vim.api.nvim_win_set_cursor(window, { mark().lnum + 1, mark().col })
vim.lsp.buf.code_action({
  apply = true,
  filter = function(action)
    return action.isPreferred
  end,
})
wait_for('end of the mark', function()
  return mark() == nil
end)
wait_for('saved fix', function()
  return not vim.bo[buffer].modified
end)
vim.cmd.TorchsleuthReplay()
wait_to_be_told('passed')

-- A run from the editor is marked with no further action.
vim.api.nvim_buf_set_lines(buffer, 0, 0, true, { 'import os', 'os.environ["NO_SUCH_VARIABLE"]' })
vim.cmd.write()
vim.cmd.TorchsleuthRun(vim.fn.shellescape(python) .. ' train.py')
wait_for('mark from the run', is_from_run)
assert(mark().lnum == 1 and mark().message:find('NO_SUCH_VARIABLE'), mark().message)

-- The last command is rehearsed without being asked for.
vim.cmd.TorchsleuthRehearse()
wait_to_be_told('Will it crash later')
