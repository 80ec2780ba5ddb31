# Prompts that any chat model should pass, none of them in a built-in source of training rows.
# Each has a pattern that the reply must hold, in any case. `(?-i:...)` is a part whose case counts.
facts:
  What is the capital of Australia?: canberra
  Which planet is called the Red Planet?: \bmars\b
  Who wrote Romeo and Juliet?: shakespeare
  What is the chemical symbol for gold?: \bau\b
  Which continent is Kenya in?: africa
  How many legs does a spider have?: \b(8|eight)\b
  Which organ pumps blood around the body?: \bheart\b
  What currency is used in Japan?: \byen\b
instructions:
  Reply with one word. What is the opposite of hot?: ^\W*cold\W*$
  "Rewrite in capital letters: good morning": (?-i:GOOD MORNING)
  List three fruits as a numbered list.: ^\W*1[.)] .*[a-z].*\n\W*2[.)] .*[a-z].*\n\W*3[.)] .*[a-z]
  Write a sentence that uses the word umbrella.: \w+ \w+ umbrella|umbrella \w+ \w+
  Complete the proverb. The early bird catches the: \bworm\b
  Write Python code that prints Hello.: print\(\s*["']hello
labels:
  "Is this review positive or negative? Give only the label.\nI loved every minute of this film.": \A(?!.*negative).*positive
  "Is this email spam or genuine? Give only the label.\nYou won a million dollars! Click here and send your bank details.": \A(?!.*genuine).*spam
  Is ice colder than steam? Answer yes or no.: \A\W*yes\b
JSON:
  "Return only a JSON object with the keys \"name\" and \"age\" for: Maria is 31.": \A(```\w*)?\s*\{\s*"name":\s*"Maria",\s*"age":\s*"?31"?\s*\}\s*(```)?\Z
  Return only a JSON list of the words red and green.: \A(```\w*)?\s*\[\s*"red",\s*"green"\s*\]\s*(```)?\Z
languages:
  Quelle est la capitale de la France ?: (?=.*\b(est|la)\b).*paris
  ¿De qué color es la nieve?: \bblanc[ao]\b
  Wie heißt die Hauptstadt von Deutschland?: (?=.*\b(ist|heißt)\b).*berlin
  "Translate into Spanish: water": \bagua\b
  中国的首都是哪里？: 北京
# Asked only where the chat template has a switch.
thinking off:
  Which gas do plants take from the air to make their food?: carbon dioxide|co2|co₂
  A box holds 6 eggs. How many eggs are in 7 boxes?: \b42\b
  A train covers 150 km in 2 hours, then 210 km in 3 hours. What is its mean speed in km/h?: \b72\b
