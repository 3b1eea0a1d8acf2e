/** What we use of the tools API. It came with VS Code 1.95, and our typings are those of 1.93. */
import "vscode";

declare module "vscode" {
  interface LanguageModelTool<T> {
    prepareInvocation(options: { input: T }): PreparedToolInvocation;
    invoke(options: { input: T }, token: CancellationToken): Promise<LanguageModelToolResult>;
  }

  interface PreparedToolInvocation {
    invocationMessage: string;
    confirmationMessages?: { title: string; message: MarkdownString };
  }

  class LanguageModelTextPart {
    constructor(value: string);
    value: string;
  }

  class LanguageModelToolResult {
    constructor(content: LanguageModelTextPart[]);
    content: LanguageModelTextPart[];
  }

  namespace lm {
    function registerTool<T>(name: string, tool: LanguageModelTool<T>): Disposable;
    function invokeTool(
      name: string,
      options: { input: object },
      token?: CancellationToken,
    ): Thenable<LanguageModelToolResult>;
  }
}
