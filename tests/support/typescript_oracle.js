// node typescript_oracle.js TYPESCRIPT_FOLDER ROOT < facts.json prints the facts that the compiler disputes.
const fs = require("fs");
const path = require("path");
const [home, root] = process.argv.slice(2);
const ts = require(home);

const all = (node, stop = () => false, found = []) => {
  ts.forEachChild(node, (child) => void (found.push(child), stop(child) || all(child, stop, found)));
  return found;
};
const files = fs.readdirSync(root, { recursive: true }).filter((name) => name.endsWith(".ts"));
const parse = (name) => ts.createSourceFile(name, fs.readFileSync(path.join(root, name), "utf8"), ts.ScriptTarget.Latest, true);
const nodes = files.flatMap((name) => all(parse(name)));
// To the compiler a constructor has no name, so its keyword stands in.
for (const node of nodes.filter(ts.isConstructorDeclaration)) node.name = node.getChildren().find((child) => child.getText() === "constructor");
const named = nodes.filter((node) => node.name && ts.isDeclaration(node));
const last = (node) => node.getText().split(".").pop();
const callable = (node) => (node.initializer && ts.isFunctionLike(node.initializer) ? node.initializer : node);
const own = (node) => all(callable(node), ts.isFunctionLike);
const calls = (node) => own(node).filter(ts.isCallOrNewExpression).map((call) => last(call.expression));
const bases = (node) => (node.heritageClauses ?? []).filter((clause) => clause.token === ts.SyntaxKind.ExtendsKeyword).flatMap((clause) => clause.types.map((type) => last(type.expression)));
const isPublic = (member) => member.name && !ts.isConstructorDeclaration(member) && /^[a-z$]/i.test(member.name.getText()) && !(ts.getCombinedModifierFlags(member) & ts.ModifierFlags.NonPublicAccessibilityModifier);
const members = (node, test) => node.members.filter(isPublic).filter(test).map((member) => member.name.getText());
const same = (a, b) => String([...new Set(a)].sort()) === String([...b].sort());
const called = (name) => named.filter((node) => node.name.getText() === name);

const checks = {
  location: (node, { accepted, path }) => accepted[0] === path,
  signature: (node, { accepted }) => String(callable(node).parameters.map((p) => p.name.getText()).filter((name) => name !== "this")) === String(accepted),
  default: (node, { accepted, detail }) => callable(node).parameters.find((p) => p.name.getText() === detail).initializer.getText() === accepted[0],
  base: (node, { accepted }) => same(bases(node), accepted),
  raises: (node, { accepted }) => same(own(node).filter(ts.isThrowStatement).map((thrown) => last(thrown.expression.expression)), accepted),
  docstring: (node, { detail }) => (ts.isVariableDeclaration(node) ? node.parent.parent : node).getFullText().replace(/\s*\n\s*(\*|\/\/)?\s*/g, " ").replace(/ +/g, " ").includes(detail),
  message: (node, { detail }) => own(node).filter(ts.isThrowStatement).some((thrown) => thrown.getText().includes(detail)),
  base_file: (node, { accepted }) => called(bases(node)[0]).some((other) => other.getSourceFile().fileName === accepted[0]),
  error_base: (node, { accepted }) => own(node).filter(ts.isThrowStatement).every((thrown) => called(last(thrown.expression.expression)).some((error) => same(bases(error), accepted))),
  methods: (node, { accepted }) => same(members(node, ts.isFunctionLike), accepted),
  fields: (node, { accepted }) => same(members(node, (member) => !ts.isFunctionLike(member)), accepted),
  members: (node, { accepted }) => same(members(node, () => true), accepted),
  subclasses: (node, { accepted, name }) => same(named.filter((other) => bases(other).includes(name)).map((other) => other.name.getText()), accepted),
  overrides: (node, { accepted, name }) => bases(node.parent).length && called(name).some((other) => other.parent.name?.getText() === accepted[0]),
  caller: (node, { accepted, name }) => called(accepted[0].split(".").pop()).some((other) => calls(other).includes(name)),
  callee: (node, { accepted }) => calls(node).includes(accepted[0]),
  constant: (node, { accepted }) => node.initializer.getText() === accepted[0],
};

const disputed = JSON.parse(fs.readFileSync(0, "utf8")).filter((fact) => {
  const isThere = (node) => node.getSourceFile().fileName === fact.path && node.getSourceFile().getLineAndCharacterOfPosition(node.name.getStart()).line + 1 === fact.line;
  const node = called(fact.name).find(isThere);
  return !node || !checks[fact.kind](node, fact);
});
console.log(JSON.stringify(disputed));
