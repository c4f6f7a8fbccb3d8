"""One sample sentence in each input format."""

MECAB = """猫\t名詞,普通名詞,*,*,猫,ねこ,*
が\t助詞,格助詞,*,*,が,が,*
鳴く\t動詞,*,子音動詞カ行,基本形,鳴く,なく,*
EOS
"""
CABOCHA = "#! DOC\t0\n* 0 1F 0/1 0.5\n" + MECAB.replace("鳴く\t", "* 1 -1D@0.9\n鳴く\t").replace(
    "こ,*", "こ,*\tO"
)
KNP = """# S-ID:a-1 KNP:5.0
* 1P <文頭>
+ 1D <rel type="ガ" target="x"/>
猫 ねこ 猫 名詞 6 普通名詞 1 * 0 * 0 NIL <NE:X>
@ 猫 びょう 猫 名詞 6 普通名詞 1 * 0 * 0 NIL
　 　 　 特殊 1 空白 6 * 0 * 0 NIL
が が が 助詞 9 格助詞 1 * 0 * 0 "a <b>" <c>
* 1 7D
+ 1 -1D
鳴く なく 鳴く 動詞 2 * 0 子音動詞カ行 2 基本形 2
EOS
"""
CONLLU = """# sent_id = s1
# text = 猫が 鳴く
1-2\t猫が\t_\t_\t_\t_\t_\t_\t_\t_
1\t猫\t猫\tNOUN\t名詞-普通名詞\t_\t3\tnsubj\t_\tBunsetuBILabel=B|SpaceAfter=No|NP_B
2\tが\tが\tADP\t助詞-格助詞\t_\t1\tcase\t_\tBunsetuBILabel=I
3\t鳴く\t鳴く\tVERB\t動詞-子音動詞カ行-基本形\t_\t0\troot\t_\tBunsetuBILabel=B

"""
JSON = '{"bunsetsu":[{"text":"猫が","head":1,"label":"D","p":0.9},{"text":"鳴く","head":-1,"label":"D"}]}\n'
SAMPLES = {
    "text": "猫が鳴く\n",
    "lines": "猫が鳴く\n",
    "csv": "id,text\n1,猫が鳴く\n",
    "jsonl": '{"text":"猫が鳴く"}\n',
    "mecab": MECAB,
    "cabocha": CABOCHA,
    "knp": KNP,
    "conllu": CONLLU,
    "json": JSON,
}
