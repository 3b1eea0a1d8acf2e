-- What torchsleuth adds to Neovim's own LSP client.
local M = {}

local function say(message)
  vim.notify('torchsleuth: ' .. message, vim.log.levels.WARN)
end

-- A terminal buffer has no client of its own, so it gets the one for the working folder.
local function client()
  local own = vim.lsp.get_clients({ name = 'torchsleuth', bufnr = 0 })[1]
  local all = vim.lsp.get_clients({ name = 'torchsleuth' })
  local here = vim.iter(all):find(function(each)
    return each.root_dir and vim.fs.relpath(each.root_dir, vim.fn.getcwd()) ~= nil
  end)
  return own or here or all[1] or say('open a Python file of the project first')
end

--- Runs one of the server's commands, and asks for the training command if that is not known.
function M.execute(name, argument, on_result)
  local server = client()
  if not server then
    return
  end
  local params = { command = 'torchsleuth.' .. name, arguments = { argument } }
  server:request('workspace/executeCommand', params, function(err, result)
    if err then
      say(err.message)
    elseif type(result) == 'table' and result.status == 'needsCommand' then
      vim.ui.input({ prompt = 'Training command: ', completion = 'shellcmdline' }, function(line)
        if line and line ~= '' then
          M.execute(name, vim.tbl_extend('force', argument, { commandLine = line }), on_result)
        end
      end)
    elseif on_result then
      on_result(result)
    end
  end)
end

--- For code actions and code lenses.
function M.press(command)
  M.execute((command.command:gsub('^torchsleuth%.', '')), command.arguments[1])
end

function M.save_files(_, params)
  return vim.iter(params.uris):all(function(uri)
    return (pcall(vim.api.nvim_buf_call, vim.uri_to_bufnr(uri), vim.cmd.update))
  end)
end

-- A terminal buffer holds screen rows: one that fills the width goes on in the next.
local function unwrapped(rows)
  local window = vim.fn.getwininfo(vim.api.nvim_get_current_win())[1]
  local width, pieces = window.width - window.textoff, {}
  for _, row in ipairs(rows) do
    table.insert(pieces, vim.fn.strdisplaywidth(row) == width and row or row .. '\n')
  end
  return table.concat(pieces)
end

--- Explains those lines of the current buffer.
function M.explain(first, last)
  local rows = vim.api.nvim_buf_get_lines(0, first - 1, last, false)
  local is_terminal = vim.bo.buftype == 'terminal'
  M.execute('explain', {
    text = is_terminal and unwrapped(rows) or table.concat(rows, '\n') .. '\n',
    title = is_terminal and 'the terminal' or vim.fn.expand('%:t'):match('.+'),
  })
end

--- Runs a command in a terminal split, with its output going to the server as well.
function M.run(command_line)
  local server = client()
  if not server then
    return
  end
  local id, cwd = 'neovim-' .. vim.uv.hrtime(), vim.fn.getcwd()
  server:notify('torchsleuth/runStarted', { runId = id, commandLine = command_line, cwd = cwd })
  vim.cmd('botright new')
  vim.fn.jobstart(command_line, {
    term = true,
    on_stdout = function(_, lines)
      server:notify('torchsleuth/runOutput', { runId = id, text = table.concat(lines, '\n') })
    end,
    on_exit = function(_, code)
      server:notify('torchsleuth/runEnded', { runId = id, exitCode = code })
    end,
  })
end

--- With no command line, rehearses the last command, and asks if there has been none.
function M.rehearse(command_line)
  M.execute('rehearse', { commandLine = command_line:match('.+') })
end

local function quickfix_item(finding, prefix)
  local location = finding.location
  local item = { text = prefix .. finding.rule .. ': ' .. finding.message }
  if type(location) == 'table' then
    item.filename, item.lnum = vim.uri_to_fname(location.uri), location.range.start.line + 1
  end
  return item
end

--- Puts each run's causes, with their fallout, in the quickfix list.
function M.failures()
  M.execute('listRuns', {}, function(result)
    local items = {}
    for _, run in ipairs(result.runs) do
      table.insert(items, { text = run.title })
      for _, cause in ipairs(run.causes) do
        table.insert(items, quickfix_item(cause, cause.edited and 'edited since: ' or ''))
        for _, fallout in ipairs(cause.fallout) do
          table.insert(items, quickfix_item(fallout, 'fallout: '))
        end
      end
    end
    vim.fn.setqflist({}, ' ', { title = 'torchsleuth failures', items = items })
    vim.cmd.copen()
  end)
end

return M
