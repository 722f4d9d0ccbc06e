import sys

from jaxspeech.cli import main

sys.exit(main())
