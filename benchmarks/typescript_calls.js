// Prints, as JSON, each call in the files and the declarations that the TypeScript compiler resolves it to.
// Used by answer_key.py: node typescript_calls.js TYPESCRIPT_FOLDER TREE FILE...
const path = require("path");
const [library, tree, ...files] = process.argv.slice(2);
const ts = require(library);

const options = { allowJs: true, noEmit: true, target: "esnext", module: "preserve", types: [] };
const { options: compilerOptions } = ts.convertCompilerOptionsFromJson(options, tree);
const program = ts.createProgram(files.map((file) => path.join(tree, file)), compilerOptions);
const checker = program.getTypeChecker();

function place(node) {
  const file = node.getSourceFile();
  return [path.relative(tree, file.fileName), file.getLineAndCharacterOfPosition(node.getStart()).line + 1];
}

function targets(call, name) {
  const symbol = checker.getSymbolAtLocation(name);
  const meant = symbol && symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol;
  const declarations = [...(meant?.declarations ?? []), checker.getResolvedSignature(call)?.declaration];
  return declarations.filter((node) => node?.pos >= 0).map((node) => place(ts.getNameOfDeclaration(node) ?? node));
}

const calls = [];
function visit(node) {
  if (ts.isCallExpression(node) || ts.isNewExpression(node)) {
    const name = ts.isPropertyAccessExpression(node.expression) ? node.expression.name : node.expression;
    if (ts.isMemberName(name)) calls.push({ name: name.text, at: place(name), targets: targets(node, name) });
  }
  ts.forEachChild(node, visit);
}
for (const file of files) visit(program.getSourceFile(path.join(tree, file)));
console.log(JSON.stringify(calls));
