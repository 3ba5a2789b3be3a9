"""What only the files of earlier releases need. Nothing else knows of them."""
