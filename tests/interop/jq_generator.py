"""Seeded jq expressions, and inputs for them.

A grammar is a table from a name to its alternatives, in which `<name>` stands for another entry. Near the leaves only
the alternatives without such a name are chosen. Values are drawn from small pools, so that names, indexes and patterns
often find something. Nothing here loops for ever, and only the comparisons written `compare(LEFT; RIGHT; "OP")` can
meet the rule for numbers that docs/reference/expressions.md lists.
"""

import functools
import json
import random
import re


def words(text: str) -> list[str]:
    """The alternatives in a text, which ` ¦ ` or a line's end separates."""
    return [word.strip() for word in re.split("¦|\n", text) if word.strip()]


# A large number would make a huge range, array or string.
NUMBERS = words("0 ¦ 1 ¦ 2 ¦ 3 ¦ -1 ¦ -2 ¦ 7 ¦ 10 ¦ 0.5 ¦ 1.5 ¦ -1.5 ¦ 2.25 ¦ 0.001 ¦ 12 ¦ 19.75")
TEXTS = [
    *["", "a", "b", "ab", "abc", "a,b, c", " a b ", "12", "-3", "1.5", "true", "null", "[1,2]", '{"a":1}', "YWJj"],
    "\b\f\x7f",
    *["yes\n", "a\nb\n", "a\tb\\", "São Paulo", "Éa😀", "<b>a</b>", 'it\'s "x" & y', "a%20b", "a-b_c$[1]", "aaa Ab1"],
]
DATES = [
    *["2024-01-02T03:04:05Z", "1999-12-31T23:59:59Z", "2024-02-29", "2023-02-30", "02/29/24", "13:04", "1:04:05 pm"],
    *["Tue, 02 Jan 2024 03:04:05 GMT", "tuesday, 2 JANUARY 2024 03:04:05 +0100", "Tue Jan  2 03:04:05 2024", "2024-03"],
    *["10/Oct/2000:13:55:36 -0700", "20240102", "1700000000", "2024 060", "2024-01-02 and more"],
]
DATE_FORMATS = [
    *["%Y-%m-%dT%H:%M:%SZ", "%FT%T%z", "%Y-%m-%d", "%D", "%H:%M", "%I:%M:%S %p", "%a, %d %b %Y %T %Z", "%c", "%Y-%m"],
    *["%A, %e %B %Y %X %z", "%d/%b/%Y:%H:%M:%S %z", "%Y%m%d", "%s", "%Y %j", "%r", "%x", "%R"],
]

GRAMMAR = {
    "number": NUMBERS,
    "text": [json.dumps(text) for text in TEXTS],
    "name": ["a", "b", "c"],
    "small": words("0 ¦ 1 ¦ 2 ¦ 3 ¦ -1 ¦ -2 ¦ 1.5 ¦ -0.5 ¦ (0, 1) ¦ (-1, -2) ¦ (2, 0) ¦ (length / 2) ¦ null"),
    "constant": words(
        """<number> ¦ <number> ¦ <text> ¦ <text> ¦ null ¦ true ¦ false ¦ [] ¦ {} ¦ [1, 2] ¦ [[1], [2, [3]]] ¦ ["a", "b"]
        {a: 1} ¦ {a: {b: 2}, c: [1]} ¦ (1, 2) ¦ ("a", "b") ¦ $x ¦ $x ¦ empty"""
    ),
    "step": words(
        """.<name> ¦ .<name> ¦ .<name>? ¦ .a ¦ .b ¦ .[] ¦ .[]? ¦ .[0] ¦ .[<small>] ¦ .[<small>]? ¦ .[<small>:<small>]
        .[<small>:] ¦ .[:<small>] ¦ .[1:]? ¦ .["a", "b"] ¦ .<name>.<name> ¦ .<name>[<small>] ¦ .[][<small>] ¦ .[].<name>
        .<name>[]? ¦ .[<small>][<small>] ¦ .[$x]?"""
    ),
    "kind": words("strings ¦ numbers ¦ arrays ¦ objects ¦ values ¦ nulls ¦ scalars ¦ iterables ¦ booleans"),
    "path": words(
        """. ¦ .. ¦ .a ¦ .[]? ¦ empty ¦ first ¦ last ¦ <step> ¦ <step> ¦ <step> ¦ <step> ¦ <step> ¦ (<path> | <path>)
        (<path>, <path>) ¦ (<path>, <path>) ¦ (<path> | <kind>) ¦ (<path> | select(<test>)) ¦ (<path> // <path>)
        (<path>)? ¦ first(<path>) ¦ limit(<small>; <path>) ¦ getpath(<keys>) ¦ (.. | <kind>)
        (if <test> then <path> else <path> end) ¦ (<constant> as $x | <path>) ¦ nth(<small>; <path>)"""
    ),
    "keys": words(
        """[] ¦ ["a"] ¦ ["a", "b"] ¦ [0] ¦ [-1] ¦ [1, "a"] ¦ ["b", 2] ¦ [{start: 1, end: null}] ¦ ["a", -1]
        [{start: 0, end: 2}, 0] ¦ (["a"], ["c"]) ¦ [<constant>]"""
    ),
    "order": ["==", "!=", "<", "<=", ">", ">="],
    "test": words(
        """. ¦ true ¦ not ¦ (type == "number") ¦ (. != null) ¦ compare(<any> | .; <number>; "<order>") ¦ <any>
        compare(<step>; <step>; "<order>") ¦ (<any> <order> <text>) ¦ (<test> and <test>) ¦ (<test> or <test>)
        has(<constant>) ¦ contains(<constant>) ¦ inside(<constant>) ¦ any(<test>) ¦ all(<test>) ¦ isempty(<any>)
        any(<any>; <test>) ¦ all(<any>; <test>) ¦ IN(<any>) ¦ IN(<any>; <any>) ¦ in(<constant>)"""
    ),
    "math": ["+", "+", "-", "*", "/", "%"],
    "update": words(
        """(<path> |= <any>) ¦ (<path> |= <any>) ¦ (<path> |= empty) ¦ (<path> = <any>) ¦ (<path> = <constant>)
        (<path> += <any>) ¦ (<path> -= 1) ¦ (<path> //= <constant>) ¦ del(<path>) ¦ del(<path>, <path>) ¦ path(<path>)
        pick(<path>) ¦ setpath(<keys>; <constant>) ¦ delpaths([<keys>, <keys>]) ¦ map_values(<any>) ¦ walk(<any>)
        with_entries(.value |= <any>) ¦ with_entries(select(.value | <test>)) ¦ paths ¦ paths(<test>)"""
    ),
    "list": words(
        """length ¦ keys ¦ keys_unsorted ¦ add ¦ any ¦ all ¦ flatten ¦ flatten(<small>) ¦ reverse ¦ sort ¦ unique ¦ min
        max ¦ to_entries ¦ from_entries ¦ transpose ¦ map(<any>) ¦ sort_by(<any>) ¦ group_by(<any>) ¦ unique_by(<any>)
        min_by(<any>) ¦ max_by(<any>) ¦ index(<constant>) ¦ rindex(<constant>) ¦ indices(<constant>) ¦ join(<constant>)
        bsearch(<constant>) ¦ INDEX(<any>) ¦ add(<any>) ¦ limit(9; combinations) ¦ nth(<small>) ¦ type ¦ @csv ¦ @tsv
        (map({key: <any>, value: <any>}) | from_entries) ¦ (map({name: "a", Value: .}) | from_entries)"""
    ),
    "string": words(
        """tostring ¦ tojson ¦ fromjson ¦ tonumber ¦ toboolean ¦ ascii_downcase ¦ ascii_upcase ¦ explode ¦ ltrim ¦ rtrim
        utf8bytelength ¦ (explode | implode) ¦ ([<number>] | implode) ¦ split(<text>) ¦ ltrimstr(<constant>) ¦ @text
        rtrimstr(<text>) ¦ trimstr(<text>) ¦ startswith(<text>) ¦ endswith(<text>) ¦ @json ¦ @html ¦ @uri ¦ @urid ¦ @sh
        @base64 ¦ (@base64 | @base64d) ¦ "a\\(<any>)" ¦ "\\(<any>)-\\(<any>)" ¦ @uri "\\(<any>)&\\(<any>)"
        (. * <small>)
        """
    ),
    "numeric": words("floor ¦ ceil ¦ round ¦ trunc ¦ fabs ¦ abs ¦ (fabs | sqrt) ¦ (- .) ¦ (. / 30000) ¦ isnormal"),
    # From a second output of a fold's start, jq would run the source on `null`.
    "start": words("0 ¦ null ¦ [] ¦ {a: 1} ¦ . ¦ $x ¦ <text>"),
    "control": words(
        """(<any> | <any>) ¦ (<any> | <any>) ¦ (<any>, <any>) ¦ (<any> // <any>) ¦ (<any>)? ¦ (try <any> catch "caught")
        (try error(<any>) catch type == "object") ¦ [<any>] ¦ {a: <any>, b: <any>} ¦ {([<any>][]): <any>} ¦ {a, $x}
        (if <test> then <any> else <any> end) ¦ (if <test> then <any> end) ¦ select(<test>) ¦ (<any> as $x | <any>)
        (<any> as [$x, $y] | [$y, <any>]) ¦ (<any> as {a: $x, $b} | [$b, <any>]) ¦ (<any> as {$a: [$x]} | [$a, $x])
        (reduce <any> as $x (<start>; <any>)) ¦ (reduce .[]? as $x (0; select($x | <test>) | [., $x]))
        (foreach <any> as $x (<start>; <any>)) ¦ (foreach .[]? as $x (<start>; <any>; [$x, <any>]))
        first(<any>) ¦ last(<any>) ¦ limit(<small>; <any>) ¦ skip(<small>; <any>) ¦ nth(<small>; <any>)
        range(<small>) ¦ range(<small>; <small>) ¦ range(0; 3; 1, 2, -1) ¦ (label $out | <any> | ., break $out)
        (def f(g): [g, g]; f(<any>)) ¦ (def f($x; $y): [$x, $y]; f(<any>; <any>)) ¦ limit(5; recurse(<step>))"""
    ),
    "atom": words(
        r"""a ¦ b ¦ A ¦ . ¦ , ¦ é ¦ \\d ¦ \\w ¦ \\s ¦ \\S ¦ \\W ¦ \\n ¦ \\< ¦ \\> ¦ \\$ ¦ [ab] ¦ [^a] ¦ [a-c1] ¦ [^>]
        [$[]
        []a] ¦ [a&&b] ¦ [ ,-] ¦ [\\w-.] ¦ [+--] ¦ [--/] ¦ [[:alpha:]] ¦ [^[:alnum:]] ¦ [[:upper:][:digit:]]
        [[:^space:]] ¦ [[:punct:]] ¦ \\p{Lu}"""
    ),
    "repeat": ["", "", "", "+", "+", "*", "?", "+?", "{2}", "{1,2}", "++", "{1,2}+"],
    "piece": words(
        r"""a ¦ <atom><repeat> ¦ <atom><repeat> ¦ <atom><repeat> ¦ (<atom><repeat>) ¦ (?<g><atom>+) ¦ (<atom>|<atom>)?
        (?:<atom><atom>)+ ¦ \\b<atom> ¦ <atom>(?=<atom>) ¦ <atom>(?!<atom>) ¦ (?<=a)<atom> ¦ (?i:<atom>)"""
    ),
    "pattern": words(
        r"""a ¦ <piece> ¦ <piece> ¦ <piece><atom> ¦ <atom><piece> ¦ ^<piece> ¦ <piece>$ ¦ ^<piece>$ ¦ <piece>|<atom>
        (?m)^<piece> ¦ (?m)<piece>$ ¦ <piece>\\Z ¦ <piece>\\z ¦ (<atom>)\\1 ¦ <atom>(?i)<atom>|<atom> ¦ yes$ ¦ a?$
        ^a? ¦ a{,2}"""
    ),
    "flags": ["null", '""', '"g"', '"g"', '"i"', '"gi"', '"x"', '"gn"', '"s"', '"p"'],
    "search": words(
        """test("<pattern>") ¦ test("<pattern>"; <flags>) ¦ match("<pattern>"; <flags>) ¦ capture("<pattern>"; <flags>)
        scan("<pattern>") ¦ split("<pattern>"; <flags>) ¦ splits("<pattern>") ¦ sub("<pattern>"; "<\\(.g)>"; <flags>)
        gsub("<pattern>"; "-") ¦ gsub("<pattern>"; "1", "2") ¦ sub("<pattern>"; .g // empty)
        match(["<pattern>", "g"])"""
    ),
    # jq finds an empty match once for each byte of a character, so only patterns that cannot be empty get all texts.
    "ascii": ["select(length == utf8bytelength)"],
    "solid": words(
        """match("(<atom>+)<atom>?"; <flags>) ¦ gsub("<atom>"; "-") ¦ splits("<atom>+") ¦ test("<pattern>"; <flags>)"""
    ),
    "directive": [f"%{letter}" for letter in [*"aAbBcCdDeFgGhHIjklmMnprRsStTuUVwWxXyYzZ%", "-d", "_m", "^b"]],
    "dated": [f"({json.dumps(date)} | strptime({json.dumps(form)}))" for date in DATES for form in DATE_FORMATS],
    "time": words(
        """0 ¦ 1700000000 ¦ -86401 ¦ 951782400.5 ¦ 1709210096 ¦ [2024, 13, 32, 25, 0, 0, 0, 0] ¦ [2024, 1, 29]
        (<dated>?, <dated>?, <dated>?, <dated>?) ¦ (<number> * 4.5) ¦ (1234567890 | gmtime)"""
    ),
    "date": words(
        """(numbers | todate) ¦ <dated> ¦ (<time> | todate) ¦ (<time> | gmtime) ¦ (<time> | mktime)
        (<time> | todate | fromdate)
        (<time> | strftime("<directive> <directive>")) ¦ (<time> | strftime(<form>) | strptime(<form>)?)
        (<form> as $form | <time> | strftime($form) | strptime($form))"""
    ),
    "form": [json.dumps(form) for form in DATE_FORMATS],
    "any": words(
        """. ¦ .a ¦ .[]? ¦ 1 ¦ $x ¦ <constant> ¦ <step> ¦ <step> ¦ <path> ¦ <update> ¦ <update> ¦ <list> ¦ <list>
        <string>
        <control> ¦ <control> ¦ <control> ¦ (<test>) ¦ (<operand> <math> <operand>) ¦ (numbers | <numeric>)"""
    ),
    # A string times a large number would be too large.
    "operand": words(
        """arrays ¦ 2 ¦ <small> ¦ <text> ¦ [<any>] ¦ {a: <any>} ¦ (<any> | select(type != "number" or fabs < 101))"""
    ),
    "expression": words(
        """<update> ¦ <update> ¦ <update> ¦ <control> ¦ <control> ¦ <any> ¦ (<step> | <any>) ¦ (.. | arrays | <list>)
        (.. | strings | <string>) ¦ (.. | strings | <ascii> | <search>) ¦ (<text> | <ascii> | <search>)
        (<text> | <solid>) ¦ <date>"""
    ),
    # These read fields of the record, and so take the paths that never parse all of it.
    "field": words(".a ¦ .b ¦ .c ¦ .a ¦ .b ¦ .d.a ¦ .d.b ¦ .missing"),
    "reading": words(
        """.a ¦ .d.a ¦ <field> ¦ (<field> | <any>) ¦ (<field> | <any>) ¦ [<reading>, <reading>] ¦ {a, b: <reading>}
        (<reading> // <reading>) ¦ "\\(<reading>)/\\(<field>)" ¦ (<field> as $x | <reading>) ¦ ([<reading>] + [<field>])
        (if <field> then <reading> else <reading> end) ¦ (<field> | <step>) ¦ <field>[<small>]?"""
    ),
}


def expand(rng: random.Random, name: str, depth: int = 6) -> str:
    choices = GRAMMAR[name] if depth > 0 else leaves(name)

    def inner(found: re.Match[str]) -> str:
        return expand(rng, found[1], depth - rng.choice([1, 1, 2])) if found[1] in GRAMMAR else found[0]

    return re.sub(r"<(\w+)>", inner, rng.choice(choices))


@functools.cache
def leaves(name: str) -> list[str]:
    """The alternatives that name no other entry, or all if there are none such."""
    choices = GRAMMAR[name]
    return [choice for choice in choices if GRAMMAR.keys().isdisjoint(re.findall(r"<(\w+)>", choice))] or choices


def value(rng: random.Random, depth: int = 3) -> object:
    kind = rng.choice("ntlaaoo" if depth == 3 else "nnttlao" if depth else "nnttl")
    if kind == "a":
        return [value(rng, depth - 1) for _ in range(rng.randrange(5))]
    if kind == "o":
        return {name: value(rng, depth - 1) for name in rng.sample("abc", rng.randrange(4))}
    pools: dict[str, list[object]] = {"n": [*map(json.loads, NUMBERS)], "t": [*TEXTS], "l": [None, None, True, False]}
    return rng.choice(pools[kind])
