"""SOAP: Adam in the eigenbasis of Shampoo's factors (Vyas et al., 2024)."""
