from tercet.text.word_hashing import scan_texts


def test_hashes_equal_those_in_stored_recitation_guards():
    batch = scan_texts(["Don’t STOP at 42nd", "", "안녕 <b>"])
    assert batch.word_hashes.tolist() == [
        0xC669779A0B0CEEB1,
        0xD00AAF1F4F0AE829,
        0x4D87ABC52CD54588,
        0xE5D5B8868A2BB75D,
        0x02E83803E6F336FE,
        0xC905B2DDA3E6BE89,
    ]
    assert batch.hash_trigrams().tolist() == [0xE8C80F7E7C2967D2, 0x14C347D7871E6C00]
    assert batch.find_hashes(batch.word_hashes[[5, 0, 3]]).tolist() == [0, 3, 5]
    assert [batch.digit_counts.tolist(), batch.hangul_counts.tolist()] == [[2, 0, 0], [0, 0, 2]]
    assert batch.has_symbol("<").tolist() == [False, False, True]
