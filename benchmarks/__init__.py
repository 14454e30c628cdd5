"""Benchmarks. Run each module as `python -m benchmarks.NAME DATA`. The directory DATA has these files:

words/wiki.txt.xz, wiki-prose.txt.gz      English Wikipedia: 19.3M words in lower case, and prose
words/questions-words.txt                 Mikolov et al., 2013
words/wordsim353.tsv, simlex999.txt       Finkelstein et al., 2002; Hill et al., 2015
words/ctool_sample.bin, .txt              any output of word2vec.c
dialogue/train.jsonl.gz, valid.jsonl.gz   DailyDialog (Li et al., 2017), as lines of `turns`
dialogue/multi-reference.jsonl.gz         Gupta et al., 2019, as lines of `context` and `references`
threads/RC_2006.zst                       12,761 comments from Pushshift
stories/train.jsonl.gz, valid.jsonl.gz    ROCStories (Mostafazadeh et al., 2016), as lines of `sentences`
stories/cloze-valid.jsonl.gz              Story Cloze 2016, as lines of `context`, `right` and `wrong`
segmentation/english-web.jsonl.gz         the test set of UD English EWT, as lines of `text` and `sentences`
segmentation/korean-gsd.jsonl.gz          the test set of UD Korean GSD, likewise
similarity/stsb-dev.csv                   STS Benchmark (Cer et al., 2017)
korean/kowiki.txt.gz, ChatbotData.csv     Korean Wikipedia; Youngsook Song's Chatbot data
metrics/hyp.txt, ref0.txt, ref1.txt       the demo of the DSTC-7 task 2 scorer
"""
