// Writes the editor's bundle, and the licence of every package in it.
import { readFileSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

const { metafile } = await build({
  entryPoints: ["codemirror.js"],
  outfile: "../static/vendor/codemirror.js",
  banner: { js: "/* CodeMirror 6, under the MIT licence: see LICENSE.txt. */" },
  bundle: true,
  format: "esm",
  minify: true,
  metafile: true,
});

const packageDirectories = Object.keys(metafile.inputs).flatMap(
  (path) => path.match(/^node_modules\/(?:@[^/]+\/)?[^/]+/) ?? [],
);
const notices = [...new Set(packageDirectories)].sort().map((directory) => {
  const { name, version } = JSON.parse(readFileSync(`${directory}/package.json`));
  return `== ${name} ${version}\n\n${readFileSync(`${directory}/LICENSE`, "utf8").trim()}\n`;
});
writeFileSync("../static/vendor/LICENSE.txt", notices.join("\n"));
