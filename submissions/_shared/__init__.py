"""What the algorithms have in common. They import it absolutely, so a copied folder still runs."""
