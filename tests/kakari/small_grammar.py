"""A grammar small enough to predict by hand, so that these tests do not depend on the built-in rules."""

import itertools
import random
from pathlib import Path

BASE_GRAMMAR = """\
include "ja-rules/tagset.kkr"

text 記号
  enders 。
  parenthesis （ ）
token trailing = [特殊]

chunk 切る
  split 1 [助詞|動詞|形容詞|副詞|読点] / [名詞|動詞|形容詞|副詞]

attribute lemma = first_token.lemma
attribute 動詞句 = has([動詞])
attribute 格 = last(tokens: is([助詞])).lemma

attach 近くへ
  avoid 0.1 per distance

attach 格は動詞へ
  prefer 1 when dep.格 and dep.格 != の and head.動詞句
"""
HEAT_RULE = "attach 火加減\n  prefer 5 when dep.has(弱火) and head.has(煮る)\n"
FINAL_HEAD_RULE = "attach 文末へ\n  prefer 5 when dep.has(を) and head.last\n"
MODEL_DECLARATIONS = """
features 対
  dep.格, head.動詞句, bucket(distance, 1, 2, 3..), dep.格 * head.lemma, 格は動詞へ
features 隙間
  left.pos, right.pos
model 区切り = linear(features: 隙間, min_count: 1) from "区切り.kkm"
model 粗い = linear(features: 対, min_count: 1) from "粗い.kkm"
model 細かい = network(features: 対, width: 8, min_count: 1, margin: 6) from "細かい.kkm"
pipeline 学習
  chunk 区切り
  attach 粗い, 細かい
"""

# BASE_GRAMMAR fails FAR_CASE, which HEAT_RULE fixes, and passes NEAR_CASE, which FINAL_HEAD_RULE breaks.
FAR_CASE = "弱火で =>[煮る] / 切った / 大根を / 煮る。"
NEAR_CASE = "大根を => 切った / 猫が / 鳴く。"
SIMPLE_CASE = "猫が => 鳴く。"
BASELINE_PATH = Path("baselines/main.txt.baseline")


def generate_sentences(count, seed=0):
    """Return `count` random sentences for `seed`, each as a list of bunsetsu texts."""
    rng = random.Random(seed)
    nouns = itertools.product(["猫", "大根", "弱火", "写真", "学校"], ["が", "を", "で", "の", "に"])
    vocabulary = ["".join(pair) for pair in nouns] + ["切った", "食べて、", "赤い", "見た"] * 3
    return [[*rng.choices(vocabulary, k=rng.randint(2, 6)), "煮る。"] for _ in range(count)]
