// Prints, as JSON, what the TypeScript compiler finds in the files: definitions, and what each call resolves to.
// For answer_key.py: node typescript_facts.js TYPESCRIPT_FOLDER TREE FILE...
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

// A function, a type, or a module's own variable.
function isDefinition(node) {
  if (ts.isVariableDeclaration(node) && ts.isSourceFile(node.parent.parent.parent)) {
    return !/^(await import|require)\(/.test(node.initializer?.getText() ?? "");
  }
  const isType = [ts.isClassDeclaration, ts.isInterfaceDeclaration, ts.isTypeAliasDeclaration, ts.isEnumDeclaration];
  return isType.some((is) => is(node)) || (ts.isFunctionLike(node) && node.body);
}

const definitions = [];
const calls = [];
function visit(node) {
  const defined = isDefinition(node) && ts.getNameOfDeclaration(node);
  if (defined) definitions.push({ name: defined.text, at: place(defined) });
  if (ts.isCallExpression(node) || ts.isNewExpression(node)) {
    const name = ts.isPropertyAccessExpression(node.expression) ? node.expression.name : node.expression;
    if (ts.isMemberName(name)) calls.push({ name: name.text, at: place(name), targets: targets(node, name) });
  }
  ts.forEachChild(node, visit);
}
for (const file of files) visit(program.getSourceFile(path.join(tree, file)));
console.log(JSON.stringify({ definitions, calls }));
