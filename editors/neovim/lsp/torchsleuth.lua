local torchsleuth = require('torchsleuth')

---@type vim.lsp.Config
return {
  cmd = { 'torchsleuth', 'serve' },
  filetypes = { 'python', 'yaml' },
  root_markers = { 'pyproject.toml', '.git' },
  capabilities = {
    experimental = { torchsleuth = { saveFiles = true, commandPrompt = true } },
  },
  before_init = function(params, config)
    params.initializationOptions = config.settings
  end,
  handlers = { ['torchsleuth/saveFiles'] = torchsleuth.save_files },
  commands = {
    ['torchsleuth.replay'] = torchsleuth.press,
    ['torchsleuth.tryFix'] = torchsleuth.press,
    ['torchsleuth.rehearse'] = torchsleuth.press,
  },
}
