// Shortens two trees of a long sentence to the ranges where they differ.
const MAX_UNABRIDGED_BUNSETSU = 7;
const ELLIPSIS = { text: "…", head: -1, tone: "left-out" };

/**
 * Keeps the bunsetsu of `trees` that have a tone, their heads, and the one before each for context.
 * All trees keep the same ranges of text, and lose the arcs to omitted bunsetsu.
 */
export function abridgeTrees(trees) {
  const relevantNodes = trees
    .flatMap((bunsetsu) =>
      bunsetsu.flatMap((node, index) => (node.tone ? [bunsetsu[index - 1], node, bunsetsu[node.head]] : [])),
    )
    .filter(Boolean);
  if (relevantNodes.length === 0 || trees.every((bunsetsu) => bunsetsu.length <= MAX_UNABRIDGED_BUNSETSU)) return trees;
  return trees.map((bunsetsu) => {
    const isRelevant = (index) =>
      bunsetsu[index] &&
      relevantNodes.some(({ start, end }) => start < bunsetsu[index].end && bunsetsu[index].start < end);
    const isKept = (index) => isRelevant(index) || (isRelevant(index - 1) && isRelevant(index + 1));
    const retainedNodes = bunsetsu.flatMap((node, index) =>
      isKept(index) ? [node] : index === 0 || isKept(index - 1) ? [ELLIPSIS] : [],
    );
    return retainedNodes.map((node) => ({ ...node, head: retainedNodes.indexOf(bunsetsu[node.head]) }));
  });
}
