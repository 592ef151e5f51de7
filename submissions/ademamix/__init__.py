"""AdEMAMix: AdamW with a second, much slower momentum (Pagliardini et al., 2024)."""
