kind: A
metadata: {name: a}
values: [yes, Off, ~, 0644, 0x1F, 0b11, 1_000, -5, 1.10, 1e3, !!str 1, !!binary aGk=, "\N\x7f😀", 'it''s']
keys: {80: a, on: b}
