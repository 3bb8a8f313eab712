"""How often the agent's memory finds the right fact: `python -m tests.bench.memory_recall [MODEL]`.

A model wrote the facts and messages, and paired them. Most messages share no telling word with their fact.
"""

import sys
import tempfile
import time
from pathlib import Path

import psutil

from homing_pigeon.agent.memory.embedding import EmbeddingModel
from homing_pigeon.agent.memory.store import FactStore
from homing_pigeon.agent.settings import MemorySettings

PAIRS = [
    ("is allergic to peanuts", "Which snacks should I avoid on the flight?"),
    ("lives in Lisbon", "What's the weather like in my city?"),
    ("has a beagle called Biscuit", "Find a vet for my dog."),
    ("prefers tabs to spaces", "Fix the indentation in this file."),
    ("keeps backups on the NAS under /mnt/vault", "Where do the nightly copies go?"),
    ("drives a 2014 Corolla", "When is my car due for an oil change?"),
    ("is vegetarian", "Suggest something for dinner."),
    ("has a daughter, Inês, who was born on 4 May", "When is my kid's birthday?"),
    ("works as a radiographer on night shifts", "Update my CV with my current job."),
    ("plays the cello", "Find sheet music for my instrument."),
    ("runs Debian 12 on the home server", "Which Linux distribution should this package target?"),
    ("wants temperatures in Celsius", "How hot does the CPU get?"),
    ("is training for a marathon in October", "Plan my runs for next week."),
    ("banks with Triodos", "Parse my account statements."),
    ("is learning Japanese", "Make some vocabulary flashcards."),
    ("edits code in Neovim", "Set up a language server for my editor."),
    ("hosts the blog with Hugo on Netlify", "Publish the new post on my website."),
    ("takes levothyroxine each morning", "Remind me about my medication."),
    ("is married to Tomás", "Think of an anniversary gift for my husband."),
    ("supports Benfica", "Did my football team win?"),
    ("uses PostgreSQL 16 for the shop", "Write a migration for the store's database."),
    ("goes to bed at ten", "Don't notify me while I'm asleep."),
    ("shoots with a Fujifilm X-T4", "Convert the raw photos from my camera."),
    ("grows tomatoes on the balcony", "How often should I water my plants?"),
    ("is colour-blind", "Choose a palette for this chart."),
    ("pays rent on the third of each month", "When is the landlord's money due?"),
    ("writes commit messages in the imperative", "Check these changes into git."),
    ("dislikes flying", "How should I travel to Paris?"),
    ("has a Brother laser printer in the hall", "Put this PDF on paper."),
    ("drinks only decaf", "Order more coffee beans."),
    ("is writing a thesis on coral bleaching", "Find new papers for my dissertation."),
    ("uses uv instead of pip", "Install the Python dependencies."),
    ("has a mother who lives in a care home in Braga", "Plan a visit to see Mum."),
    ("reads science fiction", "Recommend a novel."),
    ("has solar panels with a Fronius inverter", "How much electricity did the roof make?"),
    ("wears size 43 shoes", "Will these boots fit me?"),
    ("has an OpenWrt router at 192.168.8.1", "Why is the wifi slow?"),
    ("files taxes as a freelancer", "Which of these receipts can I deduct?"),
    ("plays chess on Thursday evenings", "Am I free on Thursday night?"),
    ("uses an Android phone", "Which app can I put on my mobile for this?"),
]


def ranks(model, folder):
    """For each message, the place of its fact among all the facts, from 1."""
    store = FactStore(folder / "recall.db")
    numbers = [store.add(f"The owner {fact}.") for fact, _ in PAIRS]
    found = ([fact.number for fact in store.nearest(message, model, len(PAIRS))] for _, message in PAIRS)
    return [order.index(number) + 1 for number, order in zip(numbers, found, strict=True)]


if __name__ == "__main__":
    before, began = psutil.Process().memory_info().rss, time.monotonic()
    loaded = EmbeddingModel(sys.argv[1] if sys.argv[1:] else MemorySettings().embedding_model, Path.cwd())
    print(f"loaded in {time.monotonic() - began:.1f} s")
    with tempfile.TemporaryDirectory() as scratch:
        places = ranks(loaded, Path(scratch))
    for limit in (1, 3, 10):
        print(f"among the first {limit}: {sum(place <= limit for place in places)} of {len(places)}")
    print(f"{(psutil.Process().memory_info().rss - before) / 1e6:.0f} MB more memory")
