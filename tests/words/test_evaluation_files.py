import pytest

from tercet.words.evaluation_files import read_pairs

LAYOUTS = {
    "plain": "cat dog 7.5\nsun moon 3\n",
    "pandas index": ",word1,word2,score\n0,cat,dog,7.5\n1,sun,moon,3\n",
    "index without header": "0,cat,dog,7.5\n1,sun,moon,3\n",
    "R row names": '"a","b","value"\n"1","cat","dog",7.5\n"2","sun","moon",3\n',
    "rating first": "score;word1;word2\n7,5;cat;dog\n3;sun;moon\n",
    "index and rating first": "id,rating,left,right\n1,7.5,cat,dog\n2,3,sun,moon\n",
    "named columns": "POS\tWord 1\tWord 2\tSD\tHuman (mean)\nN\tcat\tdog\t0.4\t7.5\nN\tsun\tmoon\t0.2\t3\n",
    "SimLex": "word1\tword2\tPOS\tSimLex999\tconc(w1)\ncat\tdog\tN\t7.5\t4.9\nsun\tmoon\tN\t3\t4.1\n",
    "missing ratings": "Ratings\n\na,b,score\nsea,sky,NA\ncat,dog,7.5\nsea,salt,\nsun,moon,3\n",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_give_the_same_pairs(tmp_path, layout, caplog):
    (tmp_path / "pairs.csv").write_text(LAYOUTS[layout])
    assert read_pairs(tmp_path / "pairs.csv", "utf-8") == [("CAT", "DOG", 7.5), ("SUN", "MOON", 3)]
    assert ("skipped 2 pairs with no rating, from line 4" in caplog.text) == (layout == "missing ratings")
