"""The per-row equations of a finite table. Letters follow docs/table_theory.md."""
