"""Escape arbitrary text for LaTeX, using only ASCII and commands that need no package."""

import re
import unicodedata

from raysweep.report.formatting import to_single_line


def _parse_commands(pairs: str) -> dict[str, str]:
    """Parse whitespace-separated pairs of a character and the name of its LaTeX command."""
    return {character: "\\" + name for character, name in re.findall(r"(\S) (\w+)", pairs)}


_TEXT_SYMBOLS = _parse_commands(r"""
    \ textbackslash ~ textasciitilde ^ textasciicircum < textless > textgreater | textbar
    ` textquoteleft ‘ textquoteleft ’ textquoteright “ textquotedblleft ” textquotedblright
    – textendash — textemdash … dots ß ss æ ae Æ AE œ oe Œ OE ø o Ø O ł l Ł L ı i
""")
_TEXT_COMMANDS = {
    **{character: command + "{}" for character, command in _TEXT_SYMBOLS.items()},
    **{character: "\\" + character for character in "&%$#_{}"},
    # At the start of a row, an unbraced bracket or star would be parsed as an argument of \\.
    **{character: "{" + character + "}" for character in "[]*"},
}
_MATH_COMMANDS = {"−": "-"} | _parse_commands("""
    α alpha β beta γ gamma δ delta ε varepsilon ϵ epsilon ζ zeta η eta θ theta ϑ vartheta ι iota
    κ kappa λ lambda μ mu µ mu ν nu ξ xi π pi ρ rho σ sigma ς varsigma τ tau υ upsilon φ varphi
    ϕ phi χ chi ψ psi ω omega Γ Gamma Δ Delta Θ Theta Λ Lambda Ξ Xi Π Pi Σ Sigma Υ Upsilon Φ Phi
    Ψ Psi Ω Omega ± pm ∞ infty × times · cdot ≤ leq ≥ geq ≠ neq ≈ approx → rightarrow √ surd
    ‖ Vert ℓ ell ∂ partial ∇ nabla ∈ in
""")
# The accent commands for each combining mark, in text mode and in math mode.
_ACCENTS = {
    "\u0300": ("`", "grave"),
    "\u0301": ("'", "acute"),
    "\u0302": ("^", "hat"),
    "\u0303": ("~", "tilde"),
    "\u0304": ("=", "bar"),
    "\u0306": ("u", "breve"),
    "\u0307": (".", "dot"),
    "\u0308": ('"', "ddot"),
    "\u030a": ("r", "mathring"),
    "\u030b": ("H", None),
    "\u030c": ("v", "check"),
    "\u0327": ("c", None),
}
_SCRIPT_OPERATORS = {"<super>": "^", "<sub>": "_"}


def escape_latex(text: str) -> str:
    """Return LaTeX source that prints `text`.

    A character that the base fonts lack is printed as its code point, such as [U+98A8].
    """
    text = re.sub(r"(?<![\w.-])-(?=[\d∞])", "−", to_single_line(text))
    # A cluster is a character with its combining marks.
    clusters = re.findall(r".[\u0300-\u036f]*", unicodedata.normalize("NFC", text))
    parts = (_escape_cluster(cluster) or _format_code_points(cluster) for cluster in clusters)
    # Consecutive hyphens would form a dash.
    return re.sub("-(?=-)", "-{}", "".join(parts))


def _escape_cluster(cluster: str) -> str | None:
    """Return the LaTeX source of `cluster`, or None if the base fonts cannot print it."""
    if cluster in _MATH_COMMANDS:
        return f"${_MATH_COMMANDS[cluster]}$"
    if cluster in _TEXT_COMMANDS or cluster.isascii():
        return _TEXT_COMMANDS.get(cluster, cluster)
    operator = _SCRIPT_OPERATORS.get(unicodedata.decomposition(cluster[0]).partition(" ")[0])
    base, *marks = list(unicodedata.normalize("NFKD", cluster))
    if operator and not marks and (script := _escape_cluster(base)):
        return rf"${operator}{{\mbox{{\scriptsize {script}}}}}$"
    if len(marks) != 1 or marks[0] not in _ACCENTS:
        return None
    text_accent, math_accent = _ACCENTS[marks[0]]
    if base in _MATH_COMMANDS and math_accent:
        return rf"$\{math_accent}{{{_MATH_COMMANDS[base]}}}$"
    return rf"\{text_accent}{{{base}}}" if base.isascii() and base.isalpha() else None


def _format_code_points(cluster: str) -> str:
    return "".join(f"{{[}}U+{ord(character):04X}{{]}}" for character in cluster)
