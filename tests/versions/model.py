"""A plain model of a nightly dataset: a folder that people change at random, and what was promised about it."""

import os
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from tests.support import noise, put, saved


@dataclass(eq=False)
class Picture:
    """One image, through all its names, labels and edits."""

    name: str
    content: int  # no two pictures ever have the same
    label: str
    group: str  # blank for none
    state: str = "present"  # or "broken", or "deleted"
    split: str | None = None  # from the first version that held it


class Stored(NamedTuple):
    """What a version holds under one key."""

    label: str
    pixels: bytes


class Collection:
    """The input. Labels and groups come from a table if there is one, and else labels come from class folders.

    A picture makes one move between two versions, because one that is both renamed and edited is a new picture.
    """

    def __init__(self, random, folder, table):
        self.random, self.folder, self.table = random, folder, table
        self.pictures, self.moved = [], set()
        self._numbers, self._on_disk = count(1), {}
        self._classes, self._groups = ["cat", "dog", "eel"], [f"p{number}" for number in range(8)]
        for _ in range(36):
            self._new(self._group())

    def key(self, picture):
        return picture.name if self.table else f"{picture.label}/{picture.name}"

    def having(self, state):
        return {self.key(picture): picture for picture in self.pictures if picture.state == state}

    def examples(self):
        return {key: Stored(one.label, noise(one.content).tobytes()) for key, one in self.having("present").items()}

    def _name(self):
        return f"{next(self._numbers)}.png"

    def _label(self):
        if self.random.random() < 0.05:
            self._classes.append(f"ant{next(self._numbers)}")  # it sorts first, so sorting afresh would move every id
            return self._classes[-1]
        return self.random.choice(self._classes)

    def _group(self):
        if not self.table or self.random.random() < 0.3:
            return ""
        if self.random.random() < 0.15:
            self._groups.append(f"q{next(self._numbers)}")
            return self._groups[-1]
        return self.random.choice(self._groups)

    def _new(self, group):
        self.pictures.append(Picture(self._name(), next(self._numbers), self._label(), group))

    def _take(self, most, wanted=lambda picture: picture.state == "present"):
        free = [picture for picture in self.pictures if wanted(picture) and picture not in self.moved]
        taken = self.random.sample(free, min(most, len(free)))
        self.moved.update(taken)
        return taken

    def add(self):
        for _ in range(self.random.randint(1, 3)):
            self._new(self._group())

    def delete(self):
        """Deletes a few pictures, and a whole group or small class. A group gets new pictures, tonight or later."""
        label, group = self.random.choice(self._classes[2:]), self.random.choice(self._groups)
        kin = self._take(99, lambda one: one.state == "present" and (one.group == group or one.label == label))
        for picture in kin + self._take(4):
            picture.state = "deleted"
        if self.table and self.random.random() < 0.5:
            self._new(group)

    def come_back(self):
        for picture in self._take(12, lambda picture: picture.state != "present"):
            picture.state, chance = "present", self.random.random()
            if chance < 0.2:
                picture.name = self._name()
            elif chance < 0.4:
                picture.content = next(self._numbers)

    def edit(self):
        for picture in self._take(3):
            picture.content = next(self._numbers)

    def rename(self):
        for picture in self._take(3):
            picture.name = self._name()

    def relabel(self):
        for picture in self._take(3):
            picture.label = self._label()

    def break_files(self):
        for picture in self._take(3):
            picture.state = "broken"

    def regroup(self):
        for picture in self._take(3):
            picture.group = self._group()

    def write(self):
        """Makes the disk agree with the model, and touches no file that already does."""
        listed = self.having("present") | self.having("broken")
        wanted = {key: (picture.content, picture.state) for key, picture in listed.items()}
        for key in self._on_disk.keys() - wanted.keys():
            (self.folder / key).unlink()
        for key, (content, state) in wanted.items():
            if self._on_disk.get(key) != (content, state):
                path = put(self.folder / key, saved(noise(content))[: 60 if state == "broken" else None])
                os.utime(path, (0, 1_700_000_000 + next(self._numbers)))
        self._on_disk = wanted
        if self.table:
            rows = [f"{key},{picture.label},{picture.group}\n" for key, picture in listed.items()]
            put(self.table, "".join(["path,label,patient\n", *rows]))


def changes(before, after):
    """The (key, change) of every line of changes.jsonl, from the examples of two versions."""
    old_keys = {stored.pixels: key for key, stored in before.items()}
    found, followed = [], set()
    for key, stored in after.items():
        old = old_keys.get(stored.pixels, key)
        followed.add(old)
        if old not in before:
            found.append((key, "added"))
        elif before[old].pixels != stored.pixels:
            found.append((key, "edited"))
        elif before[old].label != stored.label:
            found.append((key, "relabelled"))
        elif old != key:
            found.append((key, "renamed"))
    return sorted(found + [(key, "removed") for key in before.keys() - followed])


class Promises:
    """The class ids and the groups' splits so far. Each picture holds its own split."""

    def __init__(self):
        self.classes, self.group_splits = [], {}

    def hold(self, classes, pictures, splits):
        """Checks a new version, whose `pictures` and `splits` are by key, and notes what it adds."""
        assert classes[: len(self.classes)] == self.classes, "a class changed its id"
        self.classes = classes
        for key, picture in pictures.items():
            assert picture.split in (None, splits[key]), f"{picture} moved to {splits[key]}"

        # A new group that is formed of old pictures has one of their splits. Its first new picture shows which.
        inherited = {}
        for picture in pictures.values():
            if picture.group and picture.split:
                inherited.setdefault(picture.group, set()).add(picture.split)
        self.group_splits = inherited | self.group_splits
        for key, picture in pictures.items():
            if picture.group and not picture.split:
                allowed = self.group_splits.get(picture.group, {splits[key]})
                assert splits[key] in allowed, f"{picture} went to {splits[key]}, but its group is in {allowed}"
                self.group_splits[picture.group] = {splits[key]}
            picture.split = splits[key]
